//! How fast the simulator is.

use std::time::Instant;

use withstand_sim::{Candidate, Scale, Scenario, Study};

pub const SPEED: &str = "simulator, millions of attempts a second on one core";

pub fn speed() {
    let one_core = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let time = |title: &str, scenario| {
        let study = Study::new([scenario], [Candidate::preset("default").unwrap()]).seeds(0, 1);
        let mut rates = [(); 3].map(|()| {
            let start = Instant::now();
            one_core.install(|| study.run()).unwrap()[0].attempts / start.elapsed().as_secs_f64()
        });
        rates.sort_by(f64::total_cmp);
        println!("  {title:<56}{:>12.2}", rates[1] / 1e6);
    };
    println!("\n{SPEED} (aim 2)");
    let built_in = Scenario::BUILT_IN.map(|name| Scenario::built_in(name).unwrap());
    built_in.iter().for_each(|scenario| time(scenario.name(), scenario.clone()));
    for millions in [1.0, 10.0] {
        let scale = Scale { rate: Some(millions * 1e6 / 150.0), ..Scale::default() };
        time(
            &format!("flaky-10, {millions} million calls"),
            built_in[0].clone().scaled(&scale).unwrap(),
        );
    }
    let start = Instant::now();
    Study::new(built_in, Candidate::BASELINES.map(|name| Candidate::preset(name).unwrap()))
        .run()
        .unwrap();
    println!("  {:<56}{:>12.2?}", "the default run, on every core (aim 10 s)", start.elapsed());
}
