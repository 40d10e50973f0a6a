//! A scenario in plain words.

use super::Scenario;
use super::tables::{Service, Trouble};

impl Scenario {
    /// All that a result rests on.
    pub fn assumptions(&self) -> String {
        let table = &self.table;
        let mut traffic = Vec::new();
        if table.start_together {
            traffic.push("each make a call at the start".to_owned());
        }
        if table.rate > 0.0 {
            traffic.push(format!(
                "make {} calls a second in all, at random, for {:?}",
                table.rate,
                table.duration.get()
            ));
        }
        let clients = if table.clients == 1 { "client" } else { "clients" };
        let mut sentences = vec![format!("{} {clients} {}", table.clients, traffic.join(", and "))];
        sentences.extend(table.service.iter().map(describe));
        sentences.extend(table.attempt_timeout.map(|timeout| {
            format!("A policy with no attempt timeout gets one of {:?}", timeout.get())
        }));
        sentences.join(". ") + "."
    }
}

fn describe(service: &Service) -> String {
    let mut traits = Vec::new();
    if service.p50.0 > 0 {
        let p99 = service.p99.map_or(String::new(), |p99| format!(" (p99 {:?})", p99.get()));
        traits.push(format!("answers in {:?}{p99}", service.p50.get()));
    }
    if let Some(capacity) = service.capacity {
        let unevenly = if service.uneven { " on average" } else { "" };
        traits.push(format!("serves {} a second{unevenly}", rounded(capacity.0)));
    }
    match service.queue {
        Some(queue) => traits.push(format!("queues at most {:?} of work", queue.get())),
        None if service.capacity.is_some() => traits.push("queues without limit".into()),
        None => {}
    }
    if service.contended {
        traits.push("fails a write if another came since its read".into());
    }
    if !service.calls.is_empty() {
        traits.push(format!("calls {:?} under the same policy", service.calls));
    }
    let name = service.name.as_ref().map_or("The service".into(), |name| format!("{name:?}"));
    let faults: String = service.fault.iter().map(describe_trouble).collect();
    format!("{name} {}{faults}", traits.join(", "))
}

fn describe_trouble(trouble: &Trouble) -> String {
    let effects = [
        trouble.fail.map(|share| format!("fails {}% of attempts", rounded(share.0 * 100.0))),
        trouble.refuse.then(|| "refuses connections".into()),
        trouble.stop.then(|| "stops".into()),
        trouble.capacity.map(|capacity| format!("serves only {} a second", rounded(capacity.0))),
        trouble.slow.map(|slow| {
            format!(
                "takes {} times as long over {}% of attempts",
                slow.times.0,
                rounded(slow.share.0 * 100.0)
            )
        }),
    ];
    let effects: Vec<_> = effects.into_iter().flatten().collect();
    let at = if trouble.at.0 == 0 { "the start".into() } else { format!("{:?}", trouble.at.get()) };
    if effects.is_empty() {
        return format!("; the figures are for {:?} from {at}", trouble.lasts.get());
    }
    format!("; at {at} it {} for {:?}", effects.join(" and "), trouble.lasts.get())
}

fn rounded(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}
