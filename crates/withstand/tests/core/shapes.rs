//! Ways of writing a call that must compile, and ways that must not.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use withstand::{Breaker, Budget, CancelToken, Fault, Policy};

use crate::support::*;

struct Client(String);

impl Client {
    async fn get(&self, key: &str) -> Result<usize, Failure> {
        tokio::task::yield_now().await;
        Ok(self.0.len() + key.len())
    }

    async fn name(&self) -> Result<&str, Failure> {
        Ok(&self.0)
    }

    async fn lend(&mut self) -> Result<&mut String, Failure> {
        Ok(&mut self.0)
    }
}

#[tokio::test]
async fn a_call_that_borrows_compiles_inside_spawn() {
    let policy = Policy::new("t");
    let task = tokio::spawn(async move {
        let (mut client, keys) = (Client("ab".into()), [String::from("c")]);
        let (key, token, mut attempts) = (&keys[0], CancelToken::new(), 0);
        let mut total = policy.call(|| client.get(key)).await?;
        total += policy.call(|| async { client.get(&keys[0]).await }).await?;
        total += policy.call(|| client.name()).await?.len();
        total += policy
            .when(|error: &Failure| error.0.description() == key)
            .until(|size: &usize| *size > keys.len())
            .on_value(|_| None::<Fault>)
            .cancel_on(&token)
            .count_attempts(&mut attempts)
            .before_retry_async(|_| async { client.get(key).await.map(drop) })
            .call(|| fetch(&client, key))
            .await?;
        let nested = policy
            .call(|| policy.by_source().call(|| async { anyhow::Ok(client.get(key).await?) }));
        total += nested.await.unwrap();
        let mut call = policy.begin();
        let text = loop {
            if let Some(done) = call.attempt(|| client.lend()).await {
                break done;
            }
        }?;
        text.push('!');
        Ok::<_, withstand::Error<Failure>>(total + text.len())
    });
    assert_eq!(task.await.unwrap().unwrap(), 17);
}

#[tokio::test(start_paused = true)]
async fn hooks_and_fallbacks_compile_inside_spawn_with_errors_that_have_lifetimes() {
    type BoxError = Box<dyn std::error::Error + Send + Sync>;
    let task = tokio::spawn(async move {
        let (policy, client) = (Policy::new("t"), Client("ab".into()));
        let boxed = || async { Ok::<_, BoxError>(client.get("c").await?) };
        let text = || async { client.get("c").await.map_err(|_| "busy") };
        let mut total = policy.by_source().before_retry(|_| ()).call(boxed).await.unwrap();
        total += policy.retry_all().before_retry_async(|_| async {}).call(text).await.unwrap();
        let mut call = policy.by_source().before_retry(|_| ()).begin();
        total += call.attempt(boxed).await.unwrap().unwrap();
        total += policy.fallback(|_| client.0.len()).call(|| client.get("c")).await.unwrap();
        let second = policy.fallback_to(|_| policy.call(|| client.get("c")));
        total += second.call(|| client.get("c")).await.unwrap();
        total += policy.by_source().fallback(|_| 0).call(boxed).await.unwrap();
        total + policy.by_source().fallback_to(|_| boxed()).call(boxed).await.unwrap()
    });
    assert_eq!(task.await.unwrap(), 21);
}

#[test]
fn the_parts_errors_convert_to_io_errors() {
    let acquire = |breaker: withstand::BreakerBuilder| {
        let breaker = breaker.build()?;
        breaker.open();
        breaker.acquire()?.success();
        std::io::Result::Ok(())
    };
    assert_eq!(acquire(consecutive(0)).unwrap_err().kind(), std::io::ErrorKind::InvalidInput);
    assert_eq!(acquire(consecutive(1)).unwrap_err().kind(), std::io::ErrorKind::ResourceBusy);
}

async fn fetch(client: &Client, key: &str) -> Result<usize, Failure> {
    client.get(key).await
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_is_not_send_compiles() {
    let shared = Rc::new(Cell::new(0));
    let operation = || async {
        let held = Rc::clone(&shared);
        tokio::task::yield_now().await;
        if held.replace(held.get() + 1) == 0 { Err(Rc::new("busy")) } else { Ok(held) }
    };
    assert_eq!(Policy::interactive("t").retry_all().call(operation).await.unwrap().get(), 2);
}

#[test]
fn the_shared_types_cross_threads_and_an_error_is_two_words() {
    fn shared<T: Clone + Send + Sync + 'static>() -> usize {
        size_of::<T>()
    }
    let sizes =
        [shared::<Policy>(), shared::<Breaker>(), shared::<Budget>(), shared::<CancelToken>()];
    assert_eq!(sizes, [size_of::<usize>(); 4]);
    assert_eq!(size_of::<withstand::Error<[u8; 999]>>(), 2 * size_of::<usize>());
}

/// What the compiler says of a program that depends on this crate and does not compile.
fn complaints(program: &str) -> String {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("complaints");
    let manifest = format!(
        "package = {{ name = 'user', edition = '2024' }}\nworkspace = {{}}\n\
         dependencies.withstand.path = {here:?}"
    );
    fs::create_dir_all(folder.join("src")).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.join("src/main.rs"), program).unwrap();
    fs::copy(here.join("../../Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let check = ["check", "--offline", "--quiet", "--color=never", "--target-dir=target"];
    let output = Command::new(env!("CARGO")).args(check).current_dir(folder).output().unwrap();
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_compiler_names_the_ways_out_of_a_missing_classifier_or_a_misplaced_hook() {
    let said = complaints(
        r#"struct ApiError;
        fn main() {
            let policy = withstand::Policy::new("api");
            let _ = policy.call(|| async { Err::<(), _>(ApiError) });
            let _ = policy.not_idempotent().call_blocking(|| Err::<(), _>(ApiError));
            let _ = policy.before_retry_async(|_| async {}).call_blocking(|| std::fs::read("f"));
        }"#,
    );
    for advice in [
        "cannot tell which `ApiError` errors are worth retrying",
        "implement `withstand::Classify`",
        "add `.when(|error: &ApiError| ...)`",
        "pass a full classifier to `.classify(...)`",
        "add `.retry_all()`",
    ] {
        assert_eq!(said.matches(advice).count(), 2, "{advice}\n{said}");
    }
    assert!(said.contains("a blocking call cannot have an async hook"), "{said}");
}
