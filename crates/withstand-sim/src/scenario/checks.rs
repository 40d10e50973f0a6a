//! What must hold between the values of a scenario.

use super::tables::{ScenarioTable, Service, Time};

const MOST_CLIENTS: u32 = 100_000;
const MOST_SERVICES: usize = 16;
const MOST_FAULTS: usize = 100;
const MOST_CALLS: f64 = 1e8;

/// The key at fault, from the scenario's table down, and what is wrong with it.
pub struct Flaw {
    pub key: String,
    pub message: String,
}

fn require(holds: bool, key: &str, message: impl ToString) -> Result<(), Flaw> {
    holds.then_some(()).ok_or_else(|| Flaw { key: key.into(), message: message.to_string() })
}

impl ScenarioTable {
    /// How many a run makes, on average.
    pub fn calls(&self) -> f64 {
        let together = if self.start_together { self.clients } else { 0 };
        self.rate * self.duration.get().as_secs_f64() + f64::from(together)
    }

    pub(super) fn check(&self) -> Result<(), Flaw> {
        require(
            (1..=MOST_CLIENTS).contains(&self.clients),
            "clients",
            "must be from 1 to 100,000",
        )?;
        require(self.duration.get().as_millis() >= 100, "duration", "must be at least 100ms")?;
        let has_calls = self.rate > 0.0 || (self.rate == 0.0 && self.start_together);
        require(has_calls, "rate", "must be over 0 calls a second")?;
        let too_many =
            format!("makes {:.0} calls, and the limit for a run is 100 million", self.calls());
        require(self.calls() <= MOST_CALLS, "rate", too_many)?;
        require(self.attempt_timeout != Some(Time(0)), "attempt_timeout", "must be over zero")?;
        let example = r#"needs from 1 to 16 services, like `service = [{ p50 = "10ms" }]`"#;
        require((1..=MOST_SERVICES).contains(&self.service.len()), "service", example)?;
        self.service.iter().enumerate().try_for_each(|(index, service)| {
            self.check_service(service, &self.service[index + 1..])
                .map_err(|flaw| Flaw { key: format!("service.{index}.{}", flaw.key), ..flaw })
        })
    }

    fn check_service(&self, service: &Service, later: &[Service]) -> Result<(), Flaw> {
        let is_later = |name| later.iter().any(|other| other.name.as_ref() == Some(name));
        require(!service.name.as_ref().is_some_and(is_later), "name", "is also another service's")?;
        for name in &service.calls {
            require(
                is_later(name),
                "calls",
                format!("no service after this one is named {name:?}"),
            )?;
        }
        let takes_time = service.p50.0 > 0 || (service.capacity.is_some() && !service.contended);
        require(takes_time, "p50", "must be over zero, unless the service has a `capacity`")?;
        let fits_median = |p99| p99 >= service.p50 && service.p50.0 > 0;
        let below =
            format!("must be at least p50, which is {:?} and must be over zero", service.p50.get());
        require(service.p99.is_none_or(fits_median), "p99", below)?;
        let has_capacity =
            service.capacity.is_some() || service.fault.iter().any(|it| it.capacity.is_some());
        require(has_capacity || service.queue.is_none(), "queue", "needs a `capacity`")?;
        require(has_capacity || !service.uneven, "uneven", "needs a `capacity`")?;
        require(
            !service.contended || service.p99.is_none(),
            "p99",
            "does not go with `contended`",
        )?;
        require(service.fault.len() <= MOST_FAULTS, "fault", "can have at most 100 faults")?;
        let mut free_from = 0;
        for (index, trouble) in service.fault.iter().enumerate() {
            let key = |key| format!("fault.{index}.{key}");
            require(
                trouble.at.0 >= free_from,
                &key("at"),
                "must be after the end of the fault before it",
            )?;
            require(trouble.lasts.0 > 0, &key("for"), "must be over zero")?;
            let late = format!(
                "must end before the run does, at {:?}; see `duration`",
                self.duration.get()
            );
            require(trouble.end() < self.duration.0, &key("for"), late)?;
            free_from = trouble.end();
        }
        Ok(())
    }
}
