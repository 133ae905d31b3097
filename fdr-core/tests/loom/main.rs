//! Model-checks the shipped code. Run with `RUSTFLAGS="--cfg loom" cargo test -p fdr-core --test loom`.

#![cfg(loom)]

mod queue;
mod seats;
mod slot;

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(body);
}
