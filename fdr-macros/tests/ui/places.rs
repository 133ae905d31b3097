use fdr_writer::instrument;

#[instrument]
const fn constant() {}

#[instrument]
struct Server;

#[instrument(name = "server")]
impl Server {
    fn run() {}
}

trait Service {
    #[instrument]
    fn no_body();
}

#[instrument]
fn wrong_type() -> u8 {
    "the compiler's own error"
}

fn main() {
    constant();
    Server::run();
}
