//! A policy in plain words.

use std::time::Duration;

use jiff::fmt::friendly::SpanPrinter;

use crate::parts::backoff::Backoff;
use crate::parts::breaker::{Rules, Window};
use crate::parts::clock::{Span, tighter};
use crate::parts::hedge::Trigger;
use crate::policy::{InnerRetries, Plan, Policy};

impl Policy {
    /// This policy in plain words: its stages in order, its waits, and its worst case.
    ///
    /// ```
    /// let words = withstand::Policy::interactive("search").explain();
    /// assert!(words.contains("Worst case: 3 attempts, 2s"));
    /// ```
    pub fn explain(&self) -> String {
        let plan = self.plan();
        let lines = [
            (
                "Deadline",
                plan.settings.deadline.map(|it| format!("{} for the whole call", span(it))),
            ),
            ("Breaker", plan.circuit().map(|circuit| breaker(&plan, &circuit.rules()))),
            ("Retry", Some(retry(&plan))),
            (
                "Waits",
                retries(&plan).ne(&0).then(|| schedule(&plan.settings.backoff, retries(&plan))),
            ),
            ("Budget", budget(&plan)),
            ("Hedge", hedge(&plan)),
            ("Rate limit", rate_limit(&plan)),
            ("Bulkhead", bulkhead(&plan)),
            (
                "Timeout",
                plan.settings.attempt_timeout.map(|it| format!("{} for each attempt", span(it))),
            ),
            ("Chaos", chaos(&plan)),
            ("Worst case", Some(worst_case(&plan))),
        ];
        let line = |(stage, words): (&str, Option<String>)| {
            Some(format!("  {:<12}{}\n", format!("{stage}:"), words?))
        };
        format!("{}\n", plan.name.escape_debug())
            + &lines.into_iter().filter_map(line).collect::<String>()
    }
}

fn time(duration: Duration) -> String {
    let whole_millis = Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000);
    SpanPrinter::new().unsigned_duration_to_string(if whole_millis.is_zero() {
        &duration
    } else {
        &whole_millis
    })
}

fn span(span: Span) -> String {
    time(span.get())
}

fn percent(share: f64) -> String {
    format!("{}%", (share * 1e5).round() / 1e3)
}

fn count(number: u32, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

fn join(separator: &str, parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(separator)
}

fn retries(plan: &Plan) -> u32 {
    plan.settings.attempts.map_or(u32::MAX, |attempts| attempts - 1)
}

/// The first delays of `steps`, and the last.
fn schedule(backoff: &Backoff, steps: u32) -> String {
    const SHOWN: u32 = 8;
    let delay = |step| match backoff.range(step) {
        (least, most) if least == most => time(most),
        (Duration::ZERO, most) => format!("up to {}", time(most)),
        (least, most) => format!("{} to {}", time(least), time(most)),
    };
    let mut delays: Vec<_> = (0..steps.min(SHOWN)).map(delay).collect();
    let last = delay(steps - 1);
    let settled = delays.iter().rev().take_while(|delay| **delay == last).count();
    if settled > 1 || steps > SHOWN {
        delays.truncate(delays.len() - settled);
        delays.push(match settled {
            0 => format!("and so on, ending at {last}"),
            _ if delays.is_empty() => format!("{last} each time"),
            _ => format!("then {last} each time"),
        });
    }
    delays.join(", ")
}

fn retry(plan: &Plan) -> String {
    let settings = &plan.settings;
    let inner = match settings.inner_retries() {
        InnerRetries::Add => None,
        InnerRetries::FailFast => Some("inner policies make one attempt"),
        InnerRetries::LeaveAlone => Some("leaves inner policies alone"),
    };
    let parts = [
        Some(settings.attempts.map_or("unlimited attempts".into(), |most| count(most, "attempt"))),
        settings.retry_for.map(|limit| format!("none starts after {}", span(limit))),
        (retries(plan) > 0)
            .then(|| format!("obeys a server's hint of up to {}", span(settings.max_hint))),
        settings
            .healthy_after()
            .map(|it| format!("the waits start again after an attempt of {}", time(it))),
        settings.waits_out().then(|| "waits out a breaker, budget or limit".into()),
        inner.map(String::from),
        settings.ignore_outer.then(|| "retries whatever outer policies say".into()),
    ];
    join("; ", parts)
}

fn breaker(plan: &Plan, rules: &Rules) -> String {
    let unit = if plan.settings.breaker_per_attempt { "attempt" } else { "call" };
    let window = match rules.window() {
        Window::Calls(calls) => format!("the last {}", count(calls, unit)),
        Window::Time { span, buckets: 1 } => format!("the {unit}s in each {}", time(span)),
        Window::Time { span, .. } => format!("the {unit}s in the last {}", time(span)),
        Window::All => format!("all {unit}s"),
    };
    let share = |rate| format!("{} of {window} ({} at least)", percent(rate), rules.min_calls());
    let triggers = [
        rules.consecutive.map(|failures| format!("{} in a row fail", count(failures, unit))),
        rules.failure_rate().map(|rate| format!("{} fail", share(rate))),
        rules
            .slow_rate
            .zip(rules.slow_after)
            .map(|(rate, slow)| format!("{} take over {}", share(rate), span(slow))),
        rules.predicate.as_ref().map(|_| "the program says so".into()),
    ];
    let (cool_down, probes) = (schedule(&rules.cool_down, u32::MAX), count(rules.probes, "probe"));
    let each = rules.probe_timeout.map(|it| format!(" of up to {}", span(it))).unwrap_or_default();
    format!(
        "opens when {}; rejects for {cool_down}; closes after {probes}{each}",
        join(", or ", triggers)
    )
}

fn budget(plan: &Plan) -> Option<String> {
    let retries = plan.settings.budgeted_retries();
    let (tokens, earn, trickle) = plan.budget.as_ref()?.amounts(retries);
    Some(format!("{tokens} retries in store; a success earns {earn}, and each second {trickle}"))
}

fn hedge(plan: &Plan) -> Option<String> {
    let hedge = plan.hedging()?.hedge;
    let when = match hedge.trigger {
        Trigger::After(delay) => format!("after {}", time(delay)),
        Trigger::Quantile(share) => {
            format!("when slower than {} of recent successes", percent(share))
        }
    };
    Some(format!(
        "up to {} more at once, {when}; only async calls that are idempotent",
        hedge.copies
    ))
}

fn rate_limit(plan: &Plan) -> Option<String> {
    let pace = plan.rate_limit()?.pace();
    let excess = match pace.max_wait {
        Duration::ZERO => "refuses the rest".into(),
        wait => format!("the rest wait up to {}", time(wait)),
    };
    Some(format!(
        "{} in {}, and {} at once; {excess}",
        count(pace.calls, "attempt"),
        time(pace.per),
        pace.burst
    ))
}

fn bulkhead(plan: &Plan) -> Option<String> {
    let settings = plan.bulkhead()?.settings();
    let longest =
        settings.max_wait.map(|wait| format!(" up to {}", span(wait))).unwrap_or_default();
    let queue = (settings.queue > 0).then(|| format!("{} more wait{longest}", settings.queue));
    let running = format!("{} at once", count(settings.limit, "attempt"));
    Some(join("; ", [Some(running), queue, Some("refuses the rest".into())]))
}

fn chaos(plan: &Plan) -> Option<String> {
    let chaos = plan.chaos()?.settings();
    let [errors, hangs, slow] = [chaos.errors, chaos.hangs, chaos.slow].map(percent);
    let late = time(chaos.latency);
    Some(format!(
        "if the program allows it, {errors} of attempts fail, {hangs} hang and {slow} start {late} late"
    ))
}

/// The most waits that fit in `limit`, and an upper bound on their sum.
fn waits_within(plan: &Plan, limit: Option<Duration>) -> (u32, Duration) {
    // Beyond these the delays are taken to be no shorter than the next, and no longer than the last.
    const SUMMED: u32 = 1000;
    let (backoff, retries) = (&plan.settings.backoff, retries(plan));
    let (mut least, mut most) = (Duration::ZERO, Duration::ZERO);
    for step in 0..retries.min(SUMMED) {
        let (shortest, longest) = backoff.range(step);
        if limit.is_some_and(|limit| least.saturating_add(shortest) >= limit) {
            return (step, most);
        }
        (least, most) = (least.saturating_add(shortest), most.saturating_add(longest));
    }
    let fit = limit.and_then(|limit| {
        ((limit - least).as_nanos() - 1).checked_div(backoff.range(SUMMED).0.as_nanos())
    });
    let rest = retries
        .saturating_sub(SUMMED)
        .min(fit.and_then(|fit| fit.try_into().ok()).unwrap_or(u32::MAX));
    let longest = backoff.range(retries).1.saturating_mul(rest);
    (retries.min(SUMMED) + rest, most.saturating_add(longest))
}

fn worst_case(plan: &Plan) -> String {
    let settings = &plan.settings;
    let [deadline, retry_for, each] =
        [settings.deadline, settings.retry_for, settings.attempt_timeout]
            .map(|it| it.map(Span::get));
    let (waits, waiting) = waits_within(plan, tighter(deadline, retry_for));
    let attempts = waits.checked_add(1).filter(|_| waits < u32::MAX);
    // What one attempt can take, with its waits for the limits.
    let queue = plan.bulkhead().map(|it| it.settings()).filter(|settings| settings.queue > 0);
    let queueing = queue.map_or(Some(Duration::ZERO), |queue| queue.max_wait.map(Span::get));
    let turn = plan.rate_limit().map_or(Duration::ZERO, |limit| limit.pace().max_wait);
    let each = each
        .zip(queueing)
        .and_then(|(each, queueing)| each.checked_add(queueing)?.checked_add(turn));
    let by_count = each.zip(attempts).filter(|_| !settings.waits_out());
    let by_count =
        by_count.and_then(|(each, attempts)| each.checked_mul(attempts)?.checked_add(waiting));
    let limit =
        tighter(deadline, retry_for.zip(each).and_then(|(limit, each)| limit.checked_add(each)));
    let total = match (by_count, limit) {
        (Some(total), _) if waits > 0 && limit.is_none_or(|limit| total < limit) => {
            let hinted = limit.map_or("longer".into(), |limit| format!("up to {}", time(limit)));
            format!("{} ({hinted} if a server asks for longer waits)", time(total))
        }
        _ if attempts.is_none() || waits == 0 => {
            tighter(by_count, limit).map_or("no time limit".into(), time)
        }
        (_, Some(limit)) => time(limit),
        (_, None) if settings.waits_out() => "no time limit".into(),
        (_, None) => format!("no time limit (the waits add up to at most {})", time(waiting)),
    };
    format!(
        "{}, {total}",
        attempts.map_or("no limit on attempts".into(), |most| count(most, "attempt"))
    )
}
