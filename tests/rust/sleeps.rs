//! Three calls at once on multi-threaded tokio, each of which sleeps 20 ms.

#[fdr_writer::instrument]
async fn nap() {
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
}

fn main() {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build().unwrap();
    for task in [(); 3].map(|()| runtime.spawn(nap())) {
        runtime.block_on(task).unwrap();
    }
}
