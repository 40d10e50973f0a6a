//! Breakers shared through Redis, beside unshared ones. Run these under `scripts/with-servers`.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at, sleep_until};
use withstand::{Policy, State};
use withstand_redis::Fleet;

use crate::harness::{Case, Field};
use crate::policies::{bare, timed, under};
use crate::work::{Busy, Service};

pub const OUTAGE: &str = "fleet of 50 at 2 calls a second each, in an outage of 30 s";

const INSTANCES: u32 = 50;
const PACE: Duration = Duration::from_millis(500);
const HEALTHY_FOR: Duration = Duration::from_secs(10);
const DOWN_FOR: Duration = Duration::from_secs(30);

fn fleet() -> Option<Fleet> {
    Some(Fleet::new(std::env::var("WITHSTAND_REDIS").ok()?.as_str()).unwrap())
}

pub fn cases() -> Vec<Case> {
    let field = || {
        let (service, shared, fleet) = (Service::PENDING_ONCE, timed().build().unwrap(), fleet());
        fleet.iter().for_each(|fleet| fleet.share_policy(&shared));
        // The runtime keeps the fleet for as long as the case runs.
        tokio::spawn(async move {
            let _fleet = fleet;
            std::future::pending::<()>().await;
        });
        Field {
            bare: Some(bare(service)),
            withstand: under("shared", shared, service),
            peers: vec![under("unshared", timed().build().unwrap(), service)],
        }
    };
    let case = Case::new("fleet, a healthy call", field).aiming_at(0.91, 0.91);
    std::env::var_os("WITHSTAND_REDIS").map(|_| case).into_iter().collect()
}

/// What the instances did once the service was down.
#[derive(Default)]
struct Record {
    attempts: u32,
    all_stopped_after: Duration,
}

pub fn outage() {
    if std::env::var_os("WITHSTAND_REDIS").is_none() {
        return println!("\n{OUTAGE}: not run, since it needs scripts/with-servers");
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let [shared, unshared] = [true, false].map(|is_shared| runtime.spawn(endure(is_shared)));
    let [shared, unshared] = [shared, unshared].map(|run| runtime.block_on(run).unwrap());
    println!("\n{OUTAGE:<58}{:>12}{:>12}", "attempts", "all stop");
    for (name, Record { attempts, all_stopped_after }) in
        [("shared", &shared), ("unshared", &unshared)]
    {
        println!("  {name:<56}{attempts:>12}{all_stopped_after:>12.2?}");
    }
    let ratio = f64::from(unshared.attempts) / f64::from(shared.attempts);
    println!("  {:<56}{ratio:>10.2} x", "times fewer (aim 5, and all stop within 2 s)");
}

async fn endure(is_shared: bool) -> Record {
    let start = Instant::now();
    let instance = |n| instance(is_shared, start + PACE * n / INSTANCES, start + HEALTHY_FOR);
    let records = (0..INSTANCES).map(instance).collect::<JoinSet<_>>().join_all().await;
    Record {
        attempts: records.iter().map(|it| it.attempts).sum(),
        all_stopped_after: records.iter().map(|it| it.all_stopped_after).max().unwrap(),
    }
}

/// It has the default policy and a connection of its own.
async fn instance(is_shared: bool, first_call: Instant, down: Instant) -> Record {
    let (policy, fleet) = (Policy::new("outage"), fleet().filter(|_| is_shared));
    fleet.iter().for_each(|fleet| fleet.share_policy(&policy));
    let breaker = policy.breaker().unwrap().clone();
    let stopping = tokio::spawn(async move {
        sleep_until(down).await;
        while breaker.state() == State::Closed && down.elapsed() < DOWN_FOR {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        down.elapsed()
    });
    let (mut pace, mut calls) = (interval_at(first_call, PACE), JoinSet::new());
    while pace.tick().await < down + DOWN_FOR {
        let policy = policy.clone();
        calls.spawn(async move {
            let mut failed = 0;
            let attempt = || {
                let is_down = (down..down + DOWN_FOR).contains(&Instant::now());
                failed += u32::from(is_down);
                std::future::ready(if is_down { Err(Busy) } else { Ok(()) })
            };
            _ = policy.retry_all().call(attempt).await;
            failed
        });
    }
    let attempts = calls.join_all().await.into_iter().sum();
    Record { attempts, all_stopped_after: stopping.await.unwrap() }
}
