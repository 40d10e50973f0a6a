//! Faults made by real sockets and files.

use std::fs::File;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use withstand::{ManualClock, Policy, Stop, scope};

use crate::support::*;

fn policy() -> Policy {
    plain(3).backoff(ms(0)).build().unwrap()
}

#[tokio::test]
async fn a_refusal_a_reset_and_half_a_reply_are_retried() {
    // Bound but not listening, so the port is ours and refuses.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let (address, mut socket) = (socket.local_addr().unwrap(), Some(socket));
    let serve = |listener: tokio::net::TcpListener| async move {
        listener.accept().await.unwrap().0.set_zero_linger().unwrap();
        for reply in ["po", "pong"] {
            listener.accept().await.unwrap().0.write_all(reply.as_bytes()).await.unwrap();
        }
    };
    let mut faults = Vec::new();
    let policy = plain(4).backoff(ms(0)).build().unwrap();
    let call = policy.before_retry(|retry| {
        faults.extend(retry.error.map(io::Error::kind));
        if let Some(socket) = socket.take() {
            tokio::spawn(serve(socket.listen(8).unwrap()));
        }
    });
    let reply = call.call(|| async {
        let mut reply = [0; 4];
        tokio::net::TcpStream::connect(address).await?.read_exact(&mut reply).await?;
        io::Result::Ok(reply)
    });
    assert_eq!(&reply.await.unwrap(), b"pong");
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, UnexpectedEof};
    assert_eq!(faults, [ConnectionRefused, ConnectionReset, UnexpectedEof]);
}

#[test]
fn a_blocking_read_that_uses_its_remaining_time_is_retried() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let policy = plain(2).attempt_timeout(ms(5)).clock(ManualClock::new()).build().unwrap();
    let result = policy.call_blocking(|| {
        let mut stream = TcpStream::connect(silent.local_addr()?)?;
        stream.set_read_timeout(scope::remaining())?;
        stream.read_exact(&mut [0])
    });
    assert_eq!(ending(result), (Stop::Attempts, 2));
}

#[test]
fn a_locked_file_is_retried_until_it_is_free() {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("lock-{}", std::process::id()));
    let (holder, file) = (File::create(&path).unwrap(), File::open(&path).unwrap());
    holder.lock().unwrap();
    let mut attempts = 0;
    let policy = policy();
    let call = policy.count_attempts(&mut attempts).before_retry(|_| holder.unlock());
    call.call_blocking(|| file.try_lock().map_err(io::Error::from)).unwrap();
    assert_eq!(attempts, 2);
    std::fs::remove_file(path).unwrap();
}
