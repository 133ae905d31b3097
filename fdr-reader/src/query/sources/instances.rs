//! Makes one function of the instances of a template, a generic, a constructor or a destructor.

use fdr_core::names::plain_path;

use crate::model::SourceFunction;
use crate::query::coverage::calls_of_copies;

/// Joins the functions that have the same key, which is ordered as they are to be.
pub fn join<K: Ord>(mut functions: Vec<(K, SourceFunction)>) -> Vec<SourceFunction> {
    functions.sort_by(|(key, one), (other_key, other)| {
        (key, &one.symbol).cmp(&(other_key, &other.symbol))
    });
    functions.chunk_by(|(key, _), (other, _)| key == other).map(sum_up).collect()
}

fn sum_up<K>(instances: &[(K, SourceFunction)]) -> SourceFunction {
    let all = || instances.iter().map(|(_, instance)| instance);
    let mut sum = instances[0].1.clone();
    if all().any(|instance| instance.name != sum.name) {
        sum.name = plain_path(&sum.name).to_string();
    }
    sum.calls = calls_of_copies(all().map(|instance| (instance.symbol.as_str(), instance.calls)));
    sum.last_line = all().map(|instance| instance.last_line).max().unwrap_or(0);
    sum.exact = all().all(|instance| instance.exact);
    sum.may_have_run_inlined =
        sum.calls == 0 && all().any(|instance| instance.may_have_run_inlined);
    sum
}
