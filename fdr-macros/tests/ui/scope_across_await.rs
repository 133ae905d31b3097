fn spawn(_: impl Future + Send) {}

fn main() {
    spawn(async {
        fdr_writer::scope!("waits");
        std::future::ready(()).await;
    });
}
