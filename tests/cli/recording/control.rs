//! `fdr enable` and `fdr disable`.

use super::*;

/// In each of four phases, waits for its file and calls both functions 10^phase times. A pause
/// disarms hot functions, so it is the rare `begin` that notices a switch.
const PHASES: &str = r#"STEP(begin)
int main(void) {
  for (long i = 0; i < 1000000; i++) { work(0); other(0); }
  for (long phase = 0, calls = 1; phase < 4; phase++, calls *= 10) {
    char name[] = {'0' + phase, 0, 0};
    touch(name);
    name[1] = '+';
    await(name);
    begin(0);
    repeat(work, calls);
    repeat(other, calls);
  }
}"#;

#[test]
fn switches_take_effect_at_the_next_call() {
    let dir = app(PHASES);
    for mode in ["ring", "count"] {
        dir.sh("rm -f [0-9]*").ok();
        let mut recording =
            Background::shell(&dir, &format!("fdr record --paused --mode {mode} -- ./app"));
        for (phase, command) in
            ["true", "fdr enable run.fdr", "fdr disable run.fdr 'oth*'", "fdr disable run.fdr"]
                .iter()
                .enumerate()
        {
            until_exists(&dir, &phase.to_string());
            dir.sh(command).ok();
            dir.fdr(&["enable", "run.fdr", "nothing"]).fails_with("matches no function");
            dir.write(&format!("{phase}+"), "");
        }
        assert!(recording.ended().success());
        let report = dir.report("run.fdr");
        let calls = ["begin", "work", "other"].map(|name| report.calls(name));
        assert_eq!(calls, [2, 110, 10], "{mode}: {}", report.0);
        assert_eq!(report.of("work", "exact"), false);
    }
    dir.fdr(&["enable", "run.fdr"]).fails_with("has ended");
}
