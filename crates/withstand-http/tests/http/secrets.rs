use std::io::Write;
use std::sync::{Arc, Mutex};

use withstand_http::Reqwest;

use crate::support::*;

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<u8>>>);

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn no_part_of_a_url_that_can_be_secret_is_in_a_log_or_an_error() {
    let mut lines = Lines::default();
    let writer = lines.clone();
    // Global, because a log site that another test's thread reaches first stays off otherwise.
    tracing_subscriber::fmt().with_writer(move || writer.clone()).init();
    let looping = answer_with(302, &[("location", "/s3cret?token=s3cret")], "");
    let servers =
        [Step::Reset, answer(503), looping].map(|it| Server::start(Protocol::Http1, [it]));
    for server in servers.into_iter().chain([Server::refusing(Protocol::Http1, [])]) {
        let url = server.url.replace("//", "//user:s3cret@") + "/s3cret?token=s3cret#s3cret";
        let mut errors: Vec<anyhow::Error> = Vec::new();
        for library in [Library::Reqwest, Library::Hyper] {
            let caller = Caller::new(library, Protocol::Http1, http(quick()));
            errors.extend(caller.get(&url).await.err().map(Into::into));
        }
        let (policy, client) = (quick().build().unwrap(), direct().build().unwrap());
        let call = policy.classify(Reqwest::new()).log_error_text();
        let plain = call.call(|| async { client.get(&url).send().await?.error_for_status() });
        errors.push(plain.await.unwrap_err().into());
        errors.iter().for_each(|error| writeln!(lines, "{error:?} {error:#?} {error:#}").unwrap());
    }
    let plain = Server::start(Protocol::Http1, [answer(200)]);
    let posted = request("POST", &plain.url).map(|_| String::from("s3cret"));
    let connector = hyper_util::client::legacy::connect::HttpConnector::new();
    writeln!(lines, "{:?}", http(quick()).hyper_client(connector).request(posted).await).unwrap();

    let location = format!("{}/?token=s3cret", plain.url);
    let secure = Server::start(Protocol::Tls, [answer_with(302, &[("location", &location)], "")]);
    let trusted = reqwest::Certificate::from_der(&tls::certificate()).unwrap();
    let client = http(quick()).client_from(direct().tls_certs_only([trusted]).https_only(true));
    writeln!(lines, "{:?}", client.unwrap().get(&secure.url).send().await.unwrap_err()).unwrap();

    let text = String::from_utf8(lines.0.lock().unwrap().clone()).unwrap();
    assert!(text.contains("retrying") && text.contains("status 503") && text.contains("127.0.0.1"));
    assert!(!text.contains("s3cret"), "{text}");
}
