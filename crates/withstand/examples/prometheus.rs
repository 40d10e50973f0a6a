//! Exports a policy's metrics to Prometheus, while calls run under injected faults.
//!
//! With no argument it prints what a scrape would get. Given `HOST:PORT`, it serves that there.

use std::error::Error;
use std::io;
use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::sleep;
use withstand::{Registry, Settings};

const SETTINGS: &str = r#"
[defaults]
metrics = true

[policy.inventory]
backoff = "5ms"
attempt_timeout = "20ms"
chaos = { errors = 0.3, hangs = 0.05 }
"#;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let registry = Registry::builder().allow_chaos(true).build(&Settings::from_toml(SETTINGS)?)?;
    let inventory = registry.policy("inventory")?;
    let calls = async || {
        for _ in 0..100 {
            let look_up = || async {
                sleep(Duration::from_millis(2)).await;
                io::Result::Ok(())
            };
            let _counted = inventory.call(look_up).await;
        }
    };
    let exporter = PrometheusBuilder::new().set_buckets(&[0.005, 0.025, 0.1])?;
    let Some(address) = std::env::args().nth(1) else {
        let scrape = exporter.install_recorder()?;
        calls().await;
        println!("{}", scrape.render());
        println!("# For a health page: {}", serde_json::to_string(&registry.snapshot())?);
        return Ok(());
    };
    exporter.with_http_listener(address.parse::<std::net::SocketAddr>()?).install()?;
    println!("Scrape http://{address}/metrics");
    loop {
        calls().await;
    }
}
