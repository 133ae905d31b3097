//! Generated programs do the same when recorded, and their counts are right.
//!
//! The functions are of the shapes at which compilers leave something live at a site. Each program
//! also prints how often it has called each, from a second copy of them that keeps count.

use std::fmt::Write;

use super::*;

const FUNCTIONS: usize = 48;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }
}

/// The body of function number `index`, which calls only earlier ones. `F` names one of its own copy.
fn body(index: usize, random: &mut Random) -> String {
    let mut callee = || format!("F({})", random.below(index.max(1)));
    let [a, b, c] = [callee(), callee(), callee()];
    let (k, slots) = (2 + random.below(99), [2, 4, 8, 16][random.below(4)]);
    let many = [4, 16, 64][random.below(3)];
    let long_round = "x = x * 33 + n->key; PIN; x ^= x >> 7;".repeat(random.below(2) * 12);
    match if index < 2 { index } else { random.below(13) } {
        0 => format!("return x * {k} + n->key;"),
        // Loops from the first instruction on.
        1 => format!("do {{ x = x * {k} + n->key; {long_round} n = n->next; }} while (n); return x;"),
        2 => format!(
            "struct node *seen[{slots}];
             do {{ seen[n->key % {slots}] = n; {long_round} n = n->next; }} while (n);
             return seen[x % {slots}]->key + x;"
        ),
        3 => format!(
            "for (;;) {{ struct node *next = n->next; if (!next) return {a}(x, list); x += {k}; n = next; }}"
        ),
        4 => format!(
            "do {{ switch (n->key & 7) {{ case 0: x += {k}; break; case 1: x *= 3; break; case 2: x ^= 85; break;
               case 3: x = ~x; break; case 4: x >>= 1; break; case 6: x -= 9; break; }} n = n->next; }} while (n);
             return x;"
        ),
        // Tail jumps through the frame that has just been popped.
        5 => format!(
            "op table[4] = {{{a}, {b}, {c}, {a}}}; table[n->key & 3] = {b}; return table[x & 3](x + {k}, n);"
        ),
        6 => format!(
            "op table[{many}]; for (int i = 0; i < {many}; i++) table[i] = (i + x) & 2 ? {a} : {b};
             return table[x % {many}](x + 1, n);"
        ),
        7 => format!(
            "op one[2] = {{{a}, {b}}}, other[2] = {{{c}, {a}}}; one[n->key & 1] = {c}; other[n->key & 1] = {b};
             return (x & 2 ? one : other)[x & 1](x * 5, n);"
        ),
        8 => format!(
            "op table[2] = {{{a}, {b}}}; table[n->key & 1] = {c}; x = F(0)(x, n); return table[x & 1](x, n);"
        ),
        // Tail jumps that may not be taken, with the red zone in use afterwards.
        9 => format!("if (x % 3) return {a}(x, n); return x + {k};"),
        10 => format!(
            "volatile word kept[3] = {{x, {k}, n->key}}; if (x & 4) return {a}(x, n); return kept[0] + kept[x % 3];"
        ),
        11 => format!("return {a}(x, n) ^ F(0)(x + {k}, n);"),
        _ => format!("double real = (x & 1023) * 0.{k}; return {a}(x, n) + (word)(real * real);"),
    }
}

fn functions(seed: u64) -> String {
    let mut random = Random(seed);
    let bodies: Vec<String> = (0..FUNCTIONS).map(|index| body(index, &mut random)).collect();
    let mut source = format!(
        "typedef unsigned long word;
         struct node {{ struct node *next; word key; }} list[32];
         typedef word (*op)(word, struct node *);
         word calls[{FUNCTIONS}];\n"
    );
    for (prefix, counts) in [("f", false), ("counting", true)] {
        writeln!(source, "#undef F\n#define F(index) {prefix}##index").unwrap();
        for (index, body) in bodies.iter().enumerate() {
            let count = if counts { format!("calls[{index}]++;") } else { String::new() };
            // Weak, so that no call is left out for being pure.
            let head = "KEEP __attribute__((weak)) word";
            writeln!(source, "{head} F({index})(word x, struct node *n) {{ {count} {body} }}")
                .unwrap();
        }
        let all: Vec<_> = (0..FUNCTIONS).map(|index| format!("F({index})")).collect();
        writeln!(source, "op volatile all_{prefix}[] = {{{}}};", all.join(", ")).unwrap();
    }
    source
        + &format!(
            r#"INLINE word check(word x, int rounds) {{
              for (int i = 0; i < rounds; i++) {{
                word result = all_f[i % {FUNCTIONS}](x, &list[x % 16]);
                CHECK(result == all_counting[i % {FUNCTIONS}](x, &list[x % 16]));
                x = (x ^ result) * 6364136223846793005 + 1 >> 5;
              }}
              return x;
            }}
            INLINE void make_list(void) {{
              for (int i = 0; i < 32; i++) list[i] = (struct node){{i < 31 ? &list[i + 1] : 0, i * 7 % 32}};
            }}
            "#
        )
}

fn program(seed: u64) -> String {
    functions(seed)
        + &format!(
            r#"int main(void) {{
              make_list();
              word x = check({seed}, 20000);
              for (int i = 0; i < {FUNCTIONS}; i++) printf("%lu ", calls[i]);
              printf("%lu\n", x);
            }}"#
        )
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sites {
    Sleds,
    Detours,
}

pub fn rounds() -> usize {
    std::env::var("FDR_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}

fn check(compiler: &str, first_seed: u64, sites: Sites) {
    let mut levels =
        vec!["-O1", "-O2", "-Os", "-O3 -fcf-protection", "-O2 -fno-pie -no-pie -mno-red-zone"];
    if sites == Sites::Detours {
        levels.extend(["-O0", "-O2 -fno-omit-frame-pointer"]);
    }
    for (seed, level) in (first_seed..).zip(levels.iter().cycle().take(rounds() * levels.len())) {
        let dir = Dir::new();
        dir.write("app.c", format!("{PRELUDE}{}", program(seed)));
        let (wrapper, patch) = if sites == Sites::Sleds { ("fdr cc", "") } else { ("", "--patch") };
        dir.sh(&format!("{wrapper} {compiler} {level} -w app.c -o app")).ok();
        let what = format!("{compiler} {level}, {sites:?}, seed {seed}");
        for flags in ["--size 16K", "--mode stream --size 16K"] {
            let run = same_when_recorded(&dir, &format!("{patch} {flags}")).ok();
            let report = dir.report("run.fdr");
            let unpatched = report.0["unpatched"].as_array().unwrap();
            for (index, calls) in run.stdout.split(' ').take(FUNCTIONS).enumerate() {
                let name = format!("f{index}");
                if unpatched.iter().any(|function| function["name"] == name) {
                    continue;
                }
                let calls: u64 = calls.parse().unwrap();
                assert_eq!(report.exact_calls(&name), calls, "{what}: {name}");
                if flags.contains("stream") {
                    let timed = report.whole_calls(&name);
                    assert_eq!(timed, calls, "{what}: whole calls of {name}");
                }
            }
            assert!(unpatched.len() <= FUNCTIONS / 8, "{what}: {unpatched:?}");
        }
    }
}

#[test]
fn built_by_gcc() {
    check("gcc", 1000, Sites::Sleds);
    check("gcc", 1500, Sites::Detours);
}

#[test]
fn built_by_clang_14() {
    check("clang-14", 2000, Sites::Sleds);
    check("clang-14", 2500, Sites::Detours);
}

#[test]
fn built_by_clang_19() {
    check("clang-19", 3000, Sites::Sleds);
    check("clang-19", 3500, Sites::Detours);
}

/// A timer's handler stops threads in the middle of anything, and stays there for a while.
#[test]
fn threads_compute_the_same_while_detours_go_on_and_off() {
    let main = r#"#include <sys/time.h>
        static volatile int stop;
        static void lingers(int signal) { sched_yield(); }
        static void *computes(void *seed) { for (word x = (word)seed; !stop;) x = check(x, 100); return 0; }
        int main(void) {
          pthread_t threads[3];
          make_list();
          signal(SIGPROF, lingers);
          setitimer(ITIMER_PROF, &(struct itimerval){{0, 100}, {0, 100}}, 0);
          for (int i = 0; i < 3; i++) threads[i] = start(computes, i);
          /* A pause that finds no moment is no fault here. */
          int done = 0;
          while (done < 60) set("f*", 0), done += !set("f*", 1), usleep(100);
          stop = 1;
          for (int i = 0; i < 3; i++) pthread_join(threads[i], 0);
          check(1, 100);
        }"#;
    let compilers = ["gcc -w", "clang-19 -w", "gcc -w -Os", "gcc -w -O0"];
    for (seed, compiler) in (4000..).zip(compilers.iter().cycle().take(rounds() * compilers.len()))
    {
        let dir = stock_app(compiler, &format!("{SWITCH}{}{main}", functions(seed)));
        same_when_recorded(&dir, "--patch --skip 'f*' --size 64K").ok();
        assert!(dir.report("run.fdr").calls("f0") > 0, "seed {seed}");
    }
}
