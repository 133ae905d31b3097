//! `--args`: the values of calls, by real compilers' DWARF.

use serde_json::json;

use super::*;

/// The arguments and the result of each call of `name`, in order of time.
fn values(dir: &Dir, name: &str) -> Vec<(Value, Value)> {
    let slowest =
        dir.fdr(&["slowest", "run.fdr", name, "--top", "100", "--format", "json"]).ok().json();
    let mut calls: Vec<_> =
        slowest["calls"].as_array().unwrap().iter().map(|call| &call["subtree"][0]).collect();
    calls.sort_by_key(|call| call["start_ns"].as_u64());
    calls.iter().map(|call| (call["arguments"].clone(), call["return"].clone())).collect()
}

const SERVER: &str = r#"
struct pair { long a, b; };
struct big { long words[5]; };
#define USE(x) __asm__ volatile("" : : "g"(x) : "memory")
KEEP int handle(int id, double weight, const char *key, _Bool urgent, unsigned char small, void *at) {
  USE(weight); USE(key); USE(urgent); USE(small); USE(at);
  return -id;
}
KEEP const char *many(struct pair pair, long c, long d, long e, long f, short on_stack, const char *last) {
  USE(pair.a + pair.b + c + d + e + f + on_stack);
  return last + 1;
}
KEEP struct big large(long first) { return (struct big){{first}}; }
static const char *volatile last_text;
KEEP void text(const char *s) { last_text = s; }
int main(void) {
  handle(7, 0.5, "a \"key\"", 1, 200, (void *)0x1230);
  many((struct pair){1, 2}, 3, 4, 5, 6, -8, "nine");
  USE(large(11).words[0]);
  char *page = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(page, 'x', 4096), mprotect(page + 4096, 4096, PROT_NONE);
  errno = 77;
  void (*volatile unknown)(const char *) = text;
  unknown(0), unknown((char *)16), unknown(page + 4093), unknown(page), unknown("\xff");
  page[4095] = 0, unknown(page + 4093);
  printf("%d\n", errno);
}"#;

#[test]
fn values_have_their_names_and_types_and_no_text_faults() {
    let builds = [
        "gcc -O0 -g",
        "gcc -O2 -g",
        "clang-19 -O0 -g",
        "clang-19 -O2 -gdwarf-4",
        "gcc -O2 -g -gz -flto",
    ];
    for (build, is_patched) in builds.into_iter().zip([false, true, true, false, true]) {
        let dir = Dir::new();
        if is_patched {
            dir.write("app.c", format!("{PRELUDE}{SERVER}"));
            dir.sh(&format!("{build} app.c -o app")).ok();
        } else {
            dir.compile(build, "app.c", &format!("{PRELUDE}{SERVER}"));
        }
        same_when_recorded(&dir, "--patch --args '*'");
        let expected = json!({ "id": 7, "weight": null, "key": "a \"key\"", "urgent": true, "small": 200, "at": 0x1230 });
        assert_eq!(values(&dir, "handle"), [(expected, json!(-7))], "{build}");
        let expected =
            json!({ "pair": null, "c": 3, "d": 4, "e": 5, "f": 6, "on_stack": -8, "last": "nine" });
        assert_eq!(values(&dir, "many"), [(expected, json!("ine"))], "{build}");
        assert_eq!(values(&dir, "large"), [(json!({ "first": 11 }), Value::Null)], "{build}");
        let texts: Vec<_> =
            values(&dir, "text").into_iter().map(|(arguments, _)| arguments["s"].clone()).collect();
        let long = "x".repeat(128) + "...";
        assert_eq!(json!(texts), json!([0, 16, "xxx...", long, "\\xff", "xx"]), "{build}");
        let shown = dir.fdr(&["slowest", "run.fdr", "handle"]).ok().stdout;
        let line = r#"handle (id=7, weight=?, key="a \"key\"", urgent=true, small=200, at=0x1230) = -7  app.c:"#;
        assert!(shown.contains(line), "{build}: {shown}");
    }
}

#[test]
fn an_argument_that_an_optimizer_has_moved_is_right_or_unknown() {
    let source = r#"
static __attribute__((noinline)) long inner(long unused, long constant, long used) { return work(used * constant) + 1; }
int main(int argc, char **argv) { return inner(argc + 100, 5, argc + 1) + inner(argc + 200, 5, argc + 2) != 29; }"#;
    for compiler in ["gcc -g", "clang-19 -g"] {
        let dir = app_by(compiler, source);
        same_when_recorded(&dir, "--args inner");
        let expected = [2, 3].map(|used| json!({ "unused": null, "constant": null, "used": used }));
        let found: Vec<_> =
            values(&dir, "inner").into_iter().map(|(arguments, _)| arguments).collect();
        assert_eq!(found, expected, "{compiler}");
    }
}

#[test]
fn without_dwarf_registers_are_marked_and_without_the_option_there_is_no_data() {
    let dir = app(
        r#"KEEP long find(const char *key) { PIN; return *key; } int main(void) { work(41); find("secret"); }"#,
    );
    dir.sh("fdr record --args work -- ./app").ok();
    let shown = dir.fdr(&["slowest", "run.fdr", "work"]).ok().stdout;
    assert!(shown.contains("work (arg1=41?, arg2=") && shown.contains(") = 42?"), "{shown}");
    assert_eq!(values(&dir, "find"), [(Value::Null, Value::Null)]);
    for format in ["chrome", "firefox"] {
        let export = dir.fdr(&["convert", "run.fdr", "--to", format]).ok().stdout;
        assert!(export.contains("41?") && export.contains("42?"), "{format}");
    }
}

#[test]
fn strings_of_cpp_and_rust() {
    let source = r#"#include <string>
#include <string_view>
struct Db { __attribute__((noinline)) std::string get(const std::string &key, std::string_view table, int n); };
std::string Db::get(const std::string &key, std::string_view table, int n) { return key + std::string(table) + char(n); }
int main() { return Db().get("a key that is too long to lie inline", "users", 65).empty(); }"#;
    for compiler in
        ["g++ -O0", "g++ -O2 -fno-ipa-cp -fno-ipa-sra", "clang++-19 -O2 -fstandalone-debug"]
    {
        let dir = Dir::new();
        dir.compile(&format!("{compiler} -g -std=c++17"), "app.cpp", source);
        dir.sh("fdr record --args Db::get -- ./app").ok();
        let found = &values(&dir, "Db::get")[0].0;
        let expected = json!(["a key that is too long to lie inline", "users", 65]);
        assert_eq!(json!([found["key"], found["table"], found["n"]]), expected, "{compiler}");
    }
    for level in ["0", "2"] {
        let dir = Dir::new();
        dir.write(
            "app.rs",
            r#"use std::hint::black_box;
#[inline(never)] fn get(id: i32, key: &str, last: u8) -> u64 { black_box(key).len() as u64 + id.unsigned_abs() as u64 + last as u64 }
fn main() { black_box(get(black_box(-3), black_box("käse"), black_box(9))); }"#,
        );
        dir.sh(&format!("rustc -g -Copt-level={level} app.rs; fdr record --patch --only app::get --args app::get -- ./app")).ok();
        assert_eq!(
            values(&dir, "app::get"),
            [(json!({ "id": -3, "key": "käse", "last": 9 }), json!(17))]
        );
    }
}

#[test]
fn texts_outlive_the_main_thread_and_a_ninth_argument_is_hinted_at() {
    let dir = app_by(
        "gcc -O0 -g",
        r#"
KEEP void nine(const char *a, int b, int c, int d, int e, int f, int g, int h, int i) { PIN; }
static pthread_t first;
static void *later(void *unused) { pthread_join(first, 0); nine("after", 2, 3, 4, 5, 6, 7, 8, 9); return unused; }
int main(void) { first = pthread_self(); start(later, 0); pthread_exit(0); }"#,
    );
    dir.sh("fdr record --args nine -- ./app").ok();
    let shown = dir.sh("fdr slowest run.fdr nine").ok().stdout;
    assert!(shown.contains(r#"(a="after", b=2, c=3, d=4, e=5, f=6, g=7, h=8, ...)"#), "{shown}");
}
