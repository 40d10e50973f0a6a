use crate::support::*;

const FILE: &str = r#"[defaults]
attempts = 4

[policy.payments]
attempts = 3
deadline = "10s"
attempt_timeout = "2s"
backoff = { kind = "exponential", first = "100ms", max = "5s", jitter = "full" }
breaker = { consecutive = 5, cool_down = "30s", probes = 3 }

[proxy]
listen = "127.0.0.1:8080"
route = [{ policy = "payments", upstreams = ["http://127.0.0.1:9001"] }]
"#;

fn check(content: impl AsRef<[u8]>) -> Ran {
    let folder = Folder::new();
    folder.write("p.toml", content);
    folder.withstand(&["check", "p.toml"])
}

#[test]
fn a_good_file_is_put_in_plain_words() {
    let words = "\
payments
  Deadline:   10s for the whole call
  Breaker:    opens when 5 calls in a row fail; rejects for 30s each time; closes after 3 probes
  Retry:      3 attempts; obeys a server's hint of up to 1m
  Waits:      up to 100ms, up to 200ms
  Budget:     40 retries in store; a success earns 0.22, and each second 1
  Timeout:    2s for each attempt
  Worst case: 3 attempts, 6s 300ms (up to 10s if a server asks for longer waits)

The proxy listens on 127.0.0.1:8080
  / goes to http://127.0.0.1:9001, under the policy \"payments\"
";
    assert_eq!(check(FILE), Ran { status: Some(0), stdout: words.into(), stderr: String::new() });
}

#[test]
fn a_bad_file_is_status_2_with_the_file_line_and_key() {
    let ran = check(FILE.replace(r#""10s""#, "10"));
    let message = "withstand: p.toml:6: policy.payments.deadline: a duration needs a unit; write \"10s\" or \"10ms\"\n";
    assert_eq!(ran, Ran { status: Some(2), stdout: String::new(), stderr: message.into() });
    assert_eq!(Folder::new().withstand(&["check", "missing.toml"]).status, Some(2));
}

#[test]
fn the_shipped_schema_is_the_generated_one() {
    let shipped = include_str!("../../../../docs/withstand.schema.json");
    assert!(Folder::new().withstand(&["schema"]).stdout == shipped, "run `withstand schema` again");
}

#[test]
fn the_help_has_examples_and_the_completions_load() {
    let folder = Folder::new();
    let help = folder.withstand(&["run", "--help"]);
    assert!(
        help.status == Some(0)
            && help.stdout.contains("Examples:")
            && help.stdout.contains("In CI")
    );
    let loaded = folder.bash("source <($WITHSTAND completions bash) && complete -p withstand");
    assert!(loaded.stdout.contains("_withstand"), "{loaded:?}");
}
