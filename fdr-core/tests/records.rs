//! Records decode to what was encoded, and any bytes decode without a panic.

#![cfg(not(loom))]

use fdr_core::record::{Call, CallKind, Record, Records, STACK_WINDOW, Word, stack_base_for};
use fdr_core::{FunctionId, Ticks};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zerocopy::IntoBytes;

fn call() -> impl Strategy<Value = Call> {
    let kind = prop::sample::select(&[CallKind::Entry, CallKind::Exit, CallKind::Tail]);
    (kind, 1..=FunctionId::MAX.0, any::<u64>(), STACK_WINDOW..1 << 47).prop_map(
        |(kind, id, ticks, stack)| Call {
            kind,
            function: FunctionId(id),
            ticks: Ticks(ticks & !3),
            stack: stack & !7,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_time_and_stack_pointer_survive(calls in prop::collection::vec(call(), 0..20)) {
        let encode = |call: &Call| {
            let base = stack_base_for(call.stack);
            [Word::timestamp(call.ticks), Word::stack(base), Word::call(call.kind, call.function, call.ticks, call.stack - base)]
        };
        let words: Vec<Word> = calls.iter().flat_map(encode).collect();
        let decoded = Records::new(words.as_bytes()).map(|record| match record {
            Ok(Record::Call(call)) => call,
            other => panic!("{other:?}"),
        });
        prop_assert_eq!(decoded.collect::<Vec<_>>(), calls);
    }

    #[test]
    fn garbage_ends(bytes in prop::collection::vec(any::<u8>(), 0..400)) {
        prop_assert!(Records::new(&bytes).count() <= bytes.len() / 8);
    }
}
