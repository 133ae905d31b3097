//! A tokio service with its own clients, in which one request in 10,000 is slow.
//!
//! ```sh
//! cargo build --release --bins --example service
//! target/release/fdr record --budget 2% --slow 'service::Shop::handle>25ms' --snapshots slow \
//!     -- target/release/examples/service
//! target/release/fdr slowest slow service::Shop::handle
//! ```
//!
//! The exchange rate expires after 10,000 uses. The request that finds it so waits for the bank, and
//! its tree shows `Rate::refresh` and `Bank::quote`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fdr_writer::instrument;

const CLIENTS: u64 = 8;
const REQUESTS: u64 = 32_000;
const USES_OF_A_RATE: u64 = 10_000;

struct Bank;

#[instrument]
impl Bank {
    /// Stands for a call to another machine.
    async fn quote(&self) -> u64 {
        tokio::time::sleep(Duration::from_millis(60)).await;
        108
    }
}

/// Cents for one euro.
struct Rate {
    cents: AtomicU64,
    uses: AtomicU64,
}

#[instrument]
impl Rate {
    async fn get(&self, bank: &Bank) -> u64 {
        if (self.uses.fetch_add(1, Relaxed) + 1).is_multiple_of(USES_OF_A_RATE) {
            self.refresh(bank).await;
        }
        self.cents.load(Relaxed)
    }

    async fn refresh(&self, bank: &Bank) {
        fdr_writer::event("the rate has expired");
        self.cents.store(bank.quote().await, Relaxed);
    }
}

#[instrument]
mod order {
    /// Reads `ITEMxCOUNT,...`.
    pub fn parse(text: &str) -> Option<Vec<(u64, u64)>> {
        text.split(',').map(parse_line).collect()
    }

    fn parse_line(line: &str) -> Option<(u64, u64)> {
        let (item, count) = line.split_once('x')?;
        Some((item.parse().ok()?, count.parse().ok()?))
    }

    pub fn total(lines: &[(u64, u64)]) -> u64 {
        lines.iter().map(|&(item, count)| price(item) * count).sum()
    }

    fn price(item: u64) -> u64 {
        1 + item * 37 % 90
    }
}

struct Shop {
    bank: Bank,
    rate: Rate,
}

#[instrument]
impl Shop {
    #[instrument(args(request))]
    async fn handle(&self, request: u64, body: &str) -> Option<String> {
        let euros = order::total(&order::parse(body)?);
        // Stands for a quick round trip to a database.
        tokio::task::yield_now().await;
        Some(Self::render(request, euros * self.rate.get(&self.bank).await))
    }

    fn render(request: u64, cents: u64) -> String {
        format!(r#"{{"order": {request}, "dollars": {}.{:02}}}"#, cents / 100, cents % 100)
    }
}

/// Sends its share of the requests, one at a time, and gives the number of good replies.
async fn client(shop: Arc<Shop>, number: u64) -> u64 {
    let mut replies = 0;
    for request in (number..REQUESTS).step_by(CLIENTS as usize) {
        let lines: Vec<_> =
            (1..=8).map(|line| format!("{}x{line}", request * line % 997)).collect();
        replies += u64::from(shop.handle(request, &lines.join(",")).await.is_some());
    }
    replies
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let rate = Rate { cents: AtomicU64::new(107), uses: AtomicU64::new(0) };
    let shop = Arc::new(Shop { bank: Bank, rate });
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_time().build()?;
    let clients: Vec<_> = (0..CLIENTS).map(|n| runtime.spawn(client(shop.clone(), n))).collect();
    let mut replies = 0;
    for client in clients {
        replies += runtime.block_on(client)?;
    }
    println!("{replies} of {REQUESTS} requests served");
    Ok(())
}
