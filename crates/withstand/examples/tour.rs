//! A tour of the default policy, over real TCP.
//!
//! With no argument it starts a small flaky service on loopback. Given `HOST:PORT`, it calls that:
//! each attempt connects and sends `GET /`.

use std::io;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use withstand::{Event, EventKind, Policy, Stop};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let policy = Policy::builder("inventory")
        .attempt_timeout(Duration::from_secs(1))
        .deadline(Duration::from_secs(3))
        .on_event(narrate)
        .build()?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [] => tour(&policy).await,
        [address] if address.rsplit_once(':').is_some_and(|it| it.1.parse::<u16>().is_ok()) => {
            Ok(visit(&policy, address).await)
        }
        _ => {
            eprintln!("usage: tour [HOST:PORT]");
            Ok(ExitCode::from(2))
        }
    }
}

async fn tour(policy: &Policy) -> Result<ExitCode, Box<dyn std::error::Error>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    let mood = Arc::new(Mutex::new(Mood::Drops(2)));
    tokio::spawn(serve(listener, Arc::clone(&mood)));
    let set = |new| *mood.lock().unwrap() = new;
    println!("A service is listening on {address}.");

    println!("\n1. It drops two connections. That is transient, so the call is retried.");
    call(policy, &address).await;

    println!("\n2. It denies access. That is permanent, so the call is not retried.");
    set(Mood::Denies);
    call(policy, &address).await;

    println!("\n3. It goes down while 30 calls arrive. The budget limits their retries,");
    println!("   and the breaker opens.");
    set(Mood::Drops(u32::MAX));
    crowd(policy, &address).await;

    println!("\n4. While the breaker is open, calls are rejected at once.");
    let cool_down = loop {
        // If the cool-down has just ended, this call is a probe, which fails and starts another.
        if let Some(rejection) = call(policy, &address).await.filter(|error| error.attempts() == 0)
        {
            break rejection.retry_after().unwrap_or_default();
        }
    };

    println!("\n5. The service comes back. After the cool-down, a probe closes the breaker.");
    set(Mood::Drops(0));
    sleep(cool_down).await;
    Ok(if call(policy, &address).await.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Calls a service of the user's: alone and then, if that fails, in a crowd.
async fn visit(policy: &Policy, address: &str) -> ExitCode {
    println!("1. One call to {address}.");
    match call(policy, address).await {
        None => return ExitCode::SUCCESS,
        Some(error) if error.reason() == Stop::Permanent => return ExitCode::FAILURE,
        Some(_) => {}
    }
    println!("\n2. 30 calls at once.");
    crowd(policy, address).await;
    println!("\n3. A call each second, until one succeeds or five have failed.");
    let recovery = async {
        for _ in 0..5 {
            call(policy, address).await?;
            sleep(Duration::from_secs(1)).await;
        }
        Some(())
    };
    let recovered = matches!(timeout(Duration::from_secs(7), recovery).await, Ok(None));
    if recovered { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Makes one call and says how it went. Returns its error, if any.
async fn call(policy: &Policy, address: &str) -> Option<withstand::Error<io::Error>> {
    let (start, mut attempts) = (Instant::now(), 0);
    let result = policy
        .count_attempts(&mut attempts)
        .before_retry(|retry| {
            let fault = retry.error.map_or("timed out".into(), io::Error::to_string);
            println!(
                "   attempt {} failed ({fault}); retrying in {:.0?}",
                retry.attempt, retry.delay
            );
        })
        .call(|| request(address))
        .await;
    match &result {
        Ok(reply) => println!("   ok on attempt {attempts}, in {:.0?}: {reply:?}", start.elapsed()),
        Err(error) => println!("   failed in {:.0?}: {error}", start.elapsed()),
    }
    result.err()
}

async fn crowd(policy: &Policy, address: &str) {
    let mut calls = JoinSet::new();
    for _ in 0..30 {
        let (policy, address) = (policy.clone(), address.to_owned());
        calls.spawn(async move {
            let mut attempts = 0;
            let result = policy.count_attempts(&mut attempts).call(|| request(&address)).await;
            (result.is_err(), attempts)
        });
    }
    let results = calls.join_all().await;
    let failed = results.iter().filter(|(failed, _)| *failed).count();
    let attempts: u32 = results.iter().map(|(_, attempts)| attempts).sum();
    println!("   {failed} calls failed, with {attempts} attempts of a possible 120");
}

fn narrate(event: &Event<'_>) {
    if let EventKind::StateChanged { from, to, .. } = event.kind {
        println!("   breaker: {from} -> {to}");
    }
}

/// One attempt: the first line of the answer.
async fn request(address: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    let mut line = Vec::new();
    BufReader::new(stream.take(200)).read_until(b'\n', &mut line).await?;
    let line = String::from_utf8_lossy(&line).trim_end().to_owned();
    let fault = match line.strip_prefix("HTTP/").and_then(|rest| rest.split(' ').nth(1)) {
        None if line.is_empty() => io::ErrorKind::UnexpectedEof,
        Some("401" | "403") => io::ErrorKind::PermissionDenied,
        Some("404") => io::ErrorKind::NotFound,
        Some("429" | "500" | "502" | "503" | "504") => io::ErrorKind::ResourceBusy,
        _ => return Ok(line),
    };
    Err(fault.into())
}

#[derive(Clone, Copy)]
enum Mood {
    /// Drops this many connections, then answers.
    Drops(u32),
    Denies,
}

async fn serve(listener: TcpListener, mood: Arc<Mutex<Mood>>) -> io::Result<()> {
    loop {
        let (mut stream, _) = listener.accept().await?;
        let reply = match &mut *mood.lock().unwrap() {
            Mood::Denies => "HTTP/1.0 403 Forbidden\r\n\r\n",
            Mood::Drops(0) => "HTTP/1.0 200 OK\r\n\r\n",
            Mood::Drops(left) => {
                *left -= 1;
                ""
            }
        };
        tokio::spawn(async move {
            stream.read_exact(&mut [0; 18]).await?;
            stream.write_all(reply.as_bytes()).await
        });
    }
}
