//! The peer of the `bulk` benchmark: axum, and one file. `wavegate-bare PORT FILE`

use std::fs::File;
use std::io::Write;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::routing::put;
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::mpsc;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let [_, port, path] = &Vec::from_iter(std::env::args())[..] else {
        panic!("usage: wavegate-bare PORT FILE")
    };
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    println!("listening");
    axum::serve(listener, Router::new().route("/", put(write).get(read)).with_state(path.clone()))
        .await
}

/// The socket is read while the file is written.
async fn write(State(path): State<String>, mut body: Body) {
    let (sender, mut chunks) = mpsc::channel::<Bytes>(16);
    let writer = tokio::task::spawn_blocking(move || {
        let mut file = File::create_new(path)?;
        while let Some(chunk) = chunks.blocking_recv() {
            file.write_all(&chunk)?;
        }
        file.sync_all()
    });
    while let Some(frame) = body.frame().await {
        sender.send(frame.unwrap().into_data().unwrap()).await.unwrap();
    }
    drop(sender);
    writer.await.unwrap().unwrap();
}

async fn read(State(path): State<String>) -> Bytes {
    // SAFETY: the file is written once, before it is read, and is deleted rather than changed.
    Bytes::from_owner(unsafe { memmap2::Mmap::map(&File::open(path).unwrap()) }.unwrap())
}
