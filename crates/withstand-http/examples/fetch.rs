//! Sends one request with the default policy, and prints the body. It exits with 0 only on a 2xx.
//!
//! `cargo run -p withstand-http --all-features --example fetch -- METHOD URL`

use std::io::Write;

use anyhow::{Context, bail, ensure};
use withstand_http::HttpPolicy;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [method, url] = &arguments[..] else { bail!("usage: fetch METHOD URL") };
    let method = method.to_uppercase().parse().context("the method is not valid")?;
    let url: reqwest::Url = url.parse().context("the URL is not valid")?;
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();

    let mut response = HttpPolicy::new("fetch").client()?.request(method, url).send().await?;
    let mut output = std::io::stdout();
    while let Some(chunk) = response.chunk().await.context("the body was cut short")? {
        output.write_all(&chunk)?;
        output.flush()?;
    }
    ensure!(response.status().is_success(), "status {}", response.status());
    Ok(())
}
