//! Fleets on a real Redis. Run these under `scripts/with-servers`.
//!
//! The store keeps real time, so these wait for states and never measure how long that took.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use tokio::time::sleep;
use withstand::{Breaker, Policy, State};
use withstand_redis::Fleet;

const HOUR: Duration = Duration::from_secs(3600);

/// One test's service, under a name of its own.
struct Service {
    url: String,
    name: String,
    cool_down: Duration,
}

struct Instance {
    fleet: Fleet,
    policy: Policy,
}

impl Service {
    fn new(cool_down: Duration) -> Self {
        let url = std::env::var("WITHSTAND_REDIS").expect("run this under scripts/with-servers");
        Self { url, name: format!("service {}", fastrand::u64(..)), cool_down }
    }

    fn at(&self, socket: &Path) -> Self {
        Self { url: format!("unix://{}", socket.display()), name: self.name.clone(), ..*self }
    }

    /// Instances that open when 90% of 20 calls have failed.
    async fn instances(&self, count: usize) -> Vec<Instance> {
        let instance = |_| {
            let breaker = Breaker::builder().cool_down(self.cool_down).build().unwrap();
            let policy = Policy::builder(&self.name).attempts(1).breaker(breaker).build().unwrap();
            let fleet = Fleet::new(self.url.as_str()).unwrap();
            fleet.share_policy(&policy);
            Instance { fleet, policy }
        };
        let instances: Vec<_> = (0..count).map(instance).collect();
        until(|| instances.iter().all(|it| it.fleet.is_connected())).await;
        instances
    }

    async fn store(&self) -> MultiplexedConnection {
        redis::Client::open(&*self.url).unwrap().get_multiplexed_async_connection().await.unwrap()
    }

    fn key(&self, part: &str) -> String {
        format!("withstand:v1:{{{}}}:{part}", self.name)
    }

    async fn ask<T: redis::FromRedisValue>(&self, command: &str, part: &str, rest: &[&str]) -> T {
        redis::cmd(command)
            .arg(self.key(part))
            .arg(rest)
            .query_async(&mut self.store().await)
            .await
            .unwrap()
    }
}

impl Instance {
    /// Returns whether the call reached the service.
    fn call(&self, succeeds: bool) -> bool {
        let result = self.policy.retry_all().call_blocking(|| succeeds.then_some(()).ok_or("down"));
        result.map_or_else(|error| error.attempts() > 0, |()| true)
    }

    fn state(&self) -> State {
        self.policy.breaker().unwrap().state()
    }
}

fn calls(instances: &[Instance], each: usize, succeed: bool) -> usize {
    instances
        .iter()
        .flat_map(|it| std::iter::repeat_n(it, each))
        .filter(|it| it.call(succeed))
        .count()
}

fn all_are(instances: &[Instance], state: State) -> bool {
    instances.iter().all(|it| it.state() == state)
}

async fn until(mut holds: impl FnMut() -> bool) {
    for _ in 0..3000 {
        if holds() {
            return;
        }
        sleep(Duration::from_millis(10)).await;
    }
    panic!("it never came about");
}

/// One that the test may kill.
fn own_store(socket: &Path) -> tokio::process::Child {
    let mut server = tokio::process::Command::new("redis-server");
    server.args(["--port", "0", "--save", "", "--unixsocket"]).arg(socket);
    server.current_dir(socket.parent().unwrap()).stdout(Stdio::null());
    server.kill_on_drop(true).spawn().unwrap()
}

/// Long enough for every instance to report and to hear the answer.
async fn a_few_exchanges() {
    sleep(Duration::from_millis(900)).await;
}

/// Each fails four times, which is far from opening a breaker alone.
async fn open(instances: &[Instance]) {
    calls(instances, 4, false);
    until(|| all_are(instances, State::Open)).await;
}

#[tokio::test]
async fn pooled_failures_open_every_breaker_and_every_key_expires() {
    let service = Service::new(HOUR);
    let instances = service.instances(10).await;
    calls(&instances, 1, false);
    a_few_exchanges().await;
    assert!(all_are(&instances, State::Closed), "ten failures do not meet the rule");
    open(&instances).await;
    for part in ["active", "failing", "outcomes", "verdict"] {
        assert!(service.ask::<i64>("PTTL", part, &[]).await > 0, "{part}");
    }
}

#[tokio::test]
async fn a_long_healthy_past_does_not_delay_it() {
    let instances = Service::new(HOUR).instances(10).await;
    calls(&instances, 10_000, true);
    a_few_exchanges().await;
    open(&instances).await;
}

#[tokio::test]
async fn a_minority_cannot_open_the_others() {
    for (size, failing) in [(10, 1), (10, 5), (2, 1)] {
        let service = Service::new(HOUR);
        let instances = service.instances(size).await;
        let (cut_off, rest) = instances.split_at(failing);
        calls(rest, 1, true);
        a_few_exchanges().await;
        calls(cut_off, 100, false);
        // With no success of its own, this one would follow the fleet.
        let idle = service.instances(1).await;
        a_few_exchanges().await;
        assert!(
            all_are(cut_off, State::Open)
                && all_are(rest, State::Closed)
                && all_are(&idle, State::Closed)
        );
    }
}

#[tokio::test]
async fn an_instance_whose_calls_succeed_ignores_the_fleet() {
    let instances = Service::new(HOUR).instances(10).await;
    let (lucky, rest) = instances.split_at(1);
    calls(lucky, 1, true);
    open(rest).await;
    a_few_exchanges().await;
    assert_eq!(calls(lucky, 100, true), 100);
    a_few_exchanges().await;
    assert!(all_are(rest, State::Open), "nor does it close the others");
}

#[tokio::test]
async fn a_newcomer_neither_closes_it_nor_restarts_its_cool_down() {
    let service = Service::new(HOUR);
    let instances = service.instances(10).await;
    open(&instances).await;
    let verdict: Vec<String> = service.ask("HGETALL", "verdict", &[]).await;
    let newcomer = service.instances(1).await;
    until(|| all_are(&newcomer, State::Open)).await;
    assert_eq!(calls(&newcomer, 10, true), 0);
    a_few_exchanges().await;
    assert_eq!(service.ask::<Vec<String>>("HGETALL", "verdict", &[]).await, verdict);
    assert!(all_are(&instances, State::Open));
}

#[tokio::test]
async fn two_probe_at_a_time_and_a_success_frees_them_all() {
    let service = Service::new(Duration::from_millis(300));
    let instances = service.instances(10).await;
    open(&instances).await;
    let breakers: Vec<_> = instances.iter().map(|it| it.policy.breaker().unwrap()).collect();
    let mut probes = Vec::new();
    let mut try_all = || {
        probes.extend(breakers.iter().filter_map(|breaker| breaker.acquire().ok()));
        probes.len()
    };
    until(|| try_all() >= 2).await;
    // Longer than a lease, which a running probe keeps.
    for _ in 0..3 {
        a_few_exchanges().await;
        assert_eq!(try_all(), 2);
    }
    probes.into_iter().for_each(withstand::Permit::failure);
    let mut reached = 0;
    until(|| {
        reached += calls(&instances, 1, false);
        reached > 0
    })
    .await;
    assert!(reached <= 2 && service.ask::<u32>("HGET", "verdict", &["round"]).await >= 1);
    until(|| calls(&instances, 1, true) == 10 && all_are(&instances, State::Closed)).await;
}

#[tokio::test]
async fn calls_that_are_rarer_than_a_lease_still_probe() {
    let instances = Service::new(Duration::from_millis(100)).instances(6).await;
    open(&instances).await;
    // A rejected call asks for a lease. A permit that is dropped counts as nothing.
    until(|| instances[0].policy.breaker().unwrap().acquire().is_ok()).await;
    sleep(Duration::from_secs(3)).await;
    assert!(instances[0].call(true));
    until(|| all_are(&instances[1..], State::HalfOpen)).await;
}

#[tokio::test]
async fn sharing_again_does_not_make_two_instances_of_one() {
    let service = Service::new(HOUR);
    let instances = service.instances(1).await;
    for _ in 0..2 {
        calls(&instances, 12, false);
        a_few_exchanges().await;
        instances[0].fleet.share_policy(&instances[0].policy);
    }
    assert!(service.ask::<u32>("ZCARD", "failing", &[]).await <= 1);
    assert!(!service.ask::<bool>("EXISTS", "verdict", &[]).await);
}

#[tokio::test]
async fn a_breaker_held_open_by_hand_stays_so() {
    let instances = Service::new(Duration::from_millis(100)).instances(6).await;
    let (manual, rest) = instances.split_at(1);
    manual[0].policy.breaker().unwrap().open();
    open(rest).await;
    until(|| calls(&instances, 1, true) == 5 && all_are(rest, State::Closed)).await;
    a_few_exchanges().await;
    assert!(all_are(manual, State::Open));
}

#[tokio::test]
async fn garbage_opens_nothing_and_is_cleared_away() {
    let wrong_types =
        ["active", "failing", "outcomes", "verdict", "leases"].map(|it| ("SET", it, vec!["junk"]));
    let wrong_values = [
        ("ZADD", "active", vec!["inf", "a", "9e15", "b", "9e15", "c", "-1", "d"]),
        ("ZADD", "failing", vec!["9e15", "x", "9e15", "y"]),
        (
            "RPUSH",
            "outcomes",
            vec!["", "1 2", "\u{ff}", "99999999999999999 0 9 0 9", "1 -1 nan 0 0"],
        ),
        ("HSET", "verdict", vec!["until", "9e15", "round", "0"]),
        ("HSET", "verdict", vec!["round", "nan"]),
    ];
    for garbage in [wrong_types, wrong_values] {
        let service = Service::new(HOUR);
        for (command, part, values) in garbage {
            service.ask::<()>(command, part, &values).await;
            service.ask::<()>("EXPIRE", part, &["3600"]).await;
        }
        let instances = service.instances(10).await;
        a_few_exchanges().await;
        assert!(all_are(&instances, State::Closed));
        open(&instances).await;
    }
}

#[tokio::test]
async fn with_the_store_down_or_frozen_each_works_alone_and_then_rejoins() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("redis.sock");
    let start = || own_store(&socket);
    let service = Service::new(HOUR).at(&socket);
    let mut server = start();
    let instances = service.instances(10).await;
    for freezes in [false, true] {
        open(&instances).await;
        if freezes {
            let pause = redis::cmd("CLIENT").arg(("PAUSE", 3_600_000)).clone();
            pause.exec_async(&mut service.store().await).await.unwrap();
        } else {
            server.kill().await.unwrap();
        }
        until(|| calls(&instances, 1, true) == 10 && all_are(&instances, State::Closed)).await;
        assert!(instances.iter().all(|it| !it.fleet.is_connected()));
        calls(&instances[..1], 40, false);
        assert_eq!(instances[0].state(), State::Open, "its own rule still holds");
        instances[0].policy.breaker().unwrap().reset();

        _ = server.kill().await;
        server = start();
        until(|| instances.iter().all(|it| it.fleet.is_connected())).await;
    }
    open(&instances).await;
}

#[tokio::test]
async fn a_probe_made_while_the_store_was_away_does_not_end_a_later_outage() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["first.sock", "second.sock"].map(|name| folder.path().join(name));
    let (mut store, _successor) = (own_store(&first), own_store(&second));
    let service = Service::new(Duration::from_millis(100));
    let earlier = service.at(&first).instances(6).await;
    open(&earlier).await;
    let prober = &earlier[0];
    until(|| prober.policy.breaker().unwrap().acquire().is_ok()).await;
    store.kill().await.unwrap();
    until(|| !prober.fleet.is_connected()).await;
    until(|| prober.call(true) && prober.state() == State::Closed).await;

    let later = service.at(&second).instances(6).await;
    open(&later).await;
    std::fs::remove_file(&first).unwrap();
    std::fs::hard_link(&second, &first).unwrap();
    until(|| prober.fleet.is_connected()).await;
    a_few_exchanges().await;
    assert!(all_are(&later, State::Open));
}

#[tokio::test]
async fn sharing_outlives_the_handle_and_ends_with_the_breaker() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let instances = Service::new(HOUR).instances(6).await;
    let policies: Vec<_> = instances.into_iter().map(|it| it.policy).collect();
    for policy in policies.iter().flat_map(|it| [it; 4]) {
        policy.retry_all().call_blocking(|| Err::<(), _>("down")).unwrap_err();
    }
    until(|| policies.iter().all(|it| it.breaker().unwrap().state() == State::Open)).await;
    drop(policies);
    until(|| tasks() == 0).await;
}

#[tokio::test]
async fn a_fleet_that_shares_nothing_still_notices_that_its_store_has_gone() {
    let service = Service::new(HOUR);
    let fleet = Fleet::new(format!("{}/7", service.url)).unwrap();
    until(|| fleet.is_connected()).await;
    let list = redis::cmd("CLIENT").arg("LIST").clone();
    let clients: String = list.query_async(&mut service.store().await).await.unwrap();
    let own = clients.lines().find(|client| client.contains(" db=7 ")).unwrap();
    let kill = redis::cmd("CLIENT").arg(("KILL", "ID", own.split(['=', ' ']).nth(1))).clone();
    kill.exec_async(&mut service.store().await).await.unwrap();
    until(|| !fleet.is_connected()).await;
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn a_rediss_url_begins_with_a_handshake() {
    let store = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let _fleet = Fleet::new(format!("rediss://{}", store.local_addr().unwrap())).unwrap();
    let mut client = store.accept().await.unwrap().0;
    assert_eq!(tokio::io::AsyncReadExt::read_u16(&mut client).await.unwrap(), 0x1603);
}
