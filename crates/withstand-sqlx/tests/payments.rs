//! Charges go through the example while replies are dropped, connections are cut and the server is
//! killed. `WITHSTAND_CHARGES` sets how many.

#[path = "../examples/payments.rs"]
mod payments;
mod support;

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use sqlx::{Postgres, Sqlite};
use support::proxy::{Mishap, Proxy};
use support::{Backend, Bank};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;
use withstand::{Backoff, Policy};
use withstand_http::HttpPolicy;

const CLIENTS: usize = 32;
const KILLS: i64 = 4;

fn main() -> anyhow::Result<()> {
    if std::env::var_os("WITHSTAND_BE_THE_SERVER").is_some() {
        return payments::main();
    }
    let charges = std::env::var("WITHSTAND_CHARGES").map_or(Ok(400), |it| it.parse())?;
    tokio::runtime::Runtime::new()?.block_on(async {
        torment::<Sqlite>(charges).await;
        torment::<Postgres>(charges).await;
    });
    Ok(())
}

/// Seeded: the same share of messages meets the same mishaps in each run.
fn mishaps(one_in: u32) -> impl FnMut(&[u8]) -> Option<Mishap> {
    let mut random = fastrand::Rng::with_seed(5);
    move |_| [Mishap::Cut, Mishap::ReplyLost].get(random.u32(..one_in) as usize).copied()
}

async fn start(database: &str, front: &Proxy) -> Child {
    loop {
        let mut server = Command::new(std::env::current_exe().unwrap());
        server
            .args(["127.0.0.1:0", database])
            .env("WITHSTAND_BE_THE_SERVER", "1")
            .kill_on_drop(true);
        let mut server = server.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(server.stdout.take().unwrap()).lines().next_line().await.unwrap();
        // It exits if its database connection is cut while it starts.
        if let Some(line) = line {
            front.lead_to(line.strip_prefix("listening on "));
            return server;
        }
    }
}

async fn torment<DB: Backend>(charges: i64) {
    let bank = Bank::<DB>::open().await;
    let (front, address) = Proxy::start().await;
    let (back, database) = match DB::COMMIT {
        [] => (Proxy::start().await.0, bank.url.clone()),
        _ => Proxy::before(&bank.url).await,
    };
    let mut server = start(&database, &front).await;
    front.follow(mishaps(20));
    back.follow(mishaps(400));

    let backoff = Backoff::exponential(Duration::from_millis(5)).max(Duration::from_millis(200));
    let policy =
        Policy::builder("payments").attempts(100).backoff(backoff).wait_out(true).no_budget();
    let direct = reqwest::Client::builder().no_proxy();
    let client = HttpPolicy::from(policy.build().unwrap()).make_keys().client_from(direct).unwrap();
    let (url, next) = (format!("http://{address}/charges"), Arc::new(AtomicI64::new(0)));
    let mut clients = JoinSet::new();
    for caller in 0..CLIENTS {
        let (client, url, next) = (client.clone(), url.clone(), Arc::clone(&next));
        clients.spawn(async move {
            let mut acknowledged = Vec::new();
            // Each amount is charged by one call, so a double charge shows.
            let amounts = std::iter::repeat_with(|| next.fetch_add(1, Ordering::SeqCst));
            for amount in amounts.take_while(|amount| *amount < charges) {
                let request =
                    client.post(&url).bearer_auth(caller).json(&json!({ "amount": amount }));
                if let Ok(response) = request.send().await
                    && response.status() == 201
                    && let Ok(charge) = response.json::<Value>().await
                {
                    acknowledged.push((amount, charge));
                }
            }
            acknowledged
        });
    }
    for kill in 1..=KILLS {
        while next.load(Ordering::SeqCst) < charges * kill / (KILLS + 1) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        front.lead_to(None);
        server.kill().await.unwrap();
        server = start(&database, &front).await;
    }
    let acknowledged = clients.join_all().await.concat();

    front.follow(|_| None);
    let all: Vec<Value> = client.get(&url).send().await.unwrap().json().await.unwrap();
    let by_amount: HashMap<_, _> =
        all.iter().map(|it| (it["amount"].as_i64().unwrap(), it)).collect();
    assert_eq!(by_amount.len(), all.len(), "a charge exists twice");
    for (amount, charge) in &acknowledged {
        assert_eq!(by_amount.get(amount), Some(&charge), "an acknowledged charge is missing");
    }
    assert!(
        acknowledged.len() as i64 >= charges * 9 / 10,
        "only {} got through",
        acknowledged.len()
    );
    println!(
        "{}: of {charges} charges, {} acknowledged and {} stored",
        DB::NAME,
        acknowledged.len(),
        all.len()
    );
}
