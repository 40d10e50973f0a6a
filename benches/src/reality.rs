//! The scenario `overload` over loopback sockets in real time, beside its simulation. The server here
//! shares no code with the model.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at, sleep, sleep_until};
use withstand::Policy;
use withstand_sim::{Candidate, Scenario, Study};

pub const TITLE: &str = "overload for real, beside its simulation";

const CAPACITY: u32 = 560;
/// 50 ms of work.
const QUEUE: usize = 28;

pub fn compare() {
    let study = Study::new(
        [Scenario::built_in("overload").unwrap()],
        [Candidate::preset("default").unwrap()],
    );
    let model = &study.run().unwrap()[0];
    let real = tokio::runtime::Runtime::new().unwrap().block_on(run());
    println!("\n{TITLE:<58}{:>12}{:>12}", "real", "simulated");
    let simulated = [model.success, model.load, model.latency.p50_ms, model.latency.p99_ms];
    for ((name, real), simulated) in
        ["success", "load", "p50, ms", "p99, ms"].iter().zip(real).zip(simulated)
    {
        println!("  {name:<56}{real:>12.3}{simulated:>12.3}");
    }
}

async fn run() -> [f64; 4] {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, mut next) = (listener.local_addr().unwrap(), Instant::now());
    let fault = next + Duration::from_secs(3)..next + Duration::from_secs(33);
    let attempts = Arc::new(AtomicU32::new(0));
    tokio::spawn(serve(listener, fault.clone(), Arc::clone(&attempts)));
    let (clients, mut calls) = ([(); 10].map(|()| Policy::new("real")), JoinSet::new());
    while next < fault.end {
        sleep_until(next).await;
        let (policy, counts) = (fastrand::choice(&clients).unwrap().clone(), fault.contains(&next));
        calls.spawn(async move {
            let began = Instant::now();
            let succeeded = policy.call(|| ask(address)).await.is_ok();
            counts.then(|| (began.elapsed(), succeeded))
        });
        next += Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / 800.0);
    }
    let mut calls: Vec<_> = calls.join_all().await.into_iter().flatten().collect();
    calls.sort();
    let (count, successes) = (calls.len() as f64, calls.iter().filter(|call| call.1).count());
    let millis = |quantile: f64| calls[(count * quantile) as usize].0.as_secs_f64() * 1e3;
    [
        successes as f64 / count,
        f64::from(attempts.load(Ordering::Relaxed)) / count,
        millis(0.5),
        millis(0.99),
    ]
}

async fn ask(address: SocketAddr) -> io::Result<()> {
    let is_served = TcpStream::connect(address).await?.read_u8().await? == 1;
    is_served.then_some(()).ok_or(ErrorKind::ConnectionReset.into())
}

async fn serve(listener: TcpListener, fault: Range<Instant>, attempts: Arc<AtomicU32>) {
    let answer = |mut stream: TcpStream, is_served: bool| {
        tokio::spawn(async move {
            sleep(Duration::from_millis(10)).await;
            stream.write_u8(is_served.into()).await
        })
    };
    let (queue, mut waiting) = mpsc::channel(QUEUE);
    let mut pace = interval_at(fault.start, Duration::from_secs(1) / CAPACITY);
    tokio::spawn(async move {
        while let (_, Some(stream)) = (pace.tick().await, waiting.recv().await) {
            answer(stream, true);
        }
    });
    while let Ok((stream, _)) = listener.accept().await {
        if !fault.contains(&Instant::now()) {
            answer(stream, true);
            continue;
        }
        attempts.fetch_add(1, Ordering::Relaxed);
        if let Err(full) = queue.try_send(stream) {
            answer(full.into_inner(), false);
        }
    }
}
