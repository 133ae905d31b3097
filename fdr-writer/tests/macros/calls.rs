//! Plain calls: names, blocks, arguments, panics, scopes and filters.

use std::num::NonZero;
use std::panic::catch_unwind;
use std::time::Duration;

use fdr_writer::{instrument, scope};

use crate::support::{fail, record, turn};

struct A;
struct B<T>(T);

#[instrument]
trait Run {
    fn run(&self);
    fn twice(&self) {
        self.run();
        self.run();
    }
}

#[instrument]
impl A {
    const LIMIT: u8 = if true { 3 } else { 4 };
    fn run(&self) {}
    const fn constant() -> u8 {
        Self::LIMIT
    }
    #[instrument(skip)]
    fn skipped() {}
    #[fdr_writer::instrument(name = "another name")]
    fn renamed() {}
    #[cfg(any())]
    fn absent() {}
}

#[instrument]
impl Run for A {
    fn run(&self) {}
}

#[instrument]
impl B<u8> {
    fn run(&self) {}
}

#[instrument]
impl B<u16> {
    fn run(&self) {}
}

#[instrument]
mod outer {
    use fdr_writer::instrument as mark;

    pub mod inner {
        pub struct C<T>(pub T);
        impl<T> C<T> {
            pub fn generic(self) {}
        }
    }
    #[mark(skip)]
    pub mod left_out {
        pub fn skipped() {}
    }
    pub fn in_a_closure() {
        let closure = || {
            #[mark]
            fn nested() {}
            nested();
        };
        closure();
    }
}

#[test]
fn functions_are_named_by_their_paths_and_listed_if_never_called() {
    let log = record(|| {
        A.run();
        A.twice();
        A::constant();
        A::skipped();
        A::renamed();
        B(0u8).run();
        let _never_called = B::<u16>::run;
        outer::inner::C(1).generic();
        outer::inner::C("").generic();
        outer::left_out::skipped();
        outer::in_a_closure();
    });
    let calls = |name| log.0.functions().iter().find(|f| f.name() == name).map(|f| f.calls());
    for (name, expected) in [
        ("macros::calls::A::run", 1),
        ("<macros::calls::A as macros::calls::Run>::run", 2),
        ("macros::calls::Run::twice", 1),
        ("another name", 1),
        ("macros::calls::B<u8>::run", 1),
        ("macros::calls::B<u16>::run", 0),
        ("macros::calls::outer::inner::C<_>::generic", 2),
        ("macros::calls::outer::in_a_closure::nested", 1),
    ] {
        assert_eq!(calls(name), Some(expected), "{name}");
    }
    for unwanted in ["::constant", "::skipped", "::renamed", "::absent"] {
        assert!(!log.0.functions().iter().any(|f| f.name().ends_with(unwanted)), "{unwanted}");
    }
}

#[instrument(args(a, r#type, c, d, e, f))]
fn six(a: i8, _: &str, r#type: u64, c: &bool, mut d: char, e: NonZero<i32>, f: *const str) {
    d.make_ascii_uppercase();
    leaf();
}

#[instrument]
fn leaf() {}

#[test]
fn arguments_keep_their_types_and_names() {
    let log = record(|| six(-1, "", u64::MAX, &true, 'é', NonZero::<i32>::MIN, ""));
    let (max, min, address) = (u64::MAX, i32::MIN, "".as_ptr().addr());
    let call = format!(
        "six[Signed(-1), Unsigned({max}), Bool(true), Char('é'), Signed({min}), Unsigned({address})]"
    );
    assert_eq!(log.stacks(), [format!("{call};leaf"), call]);
    assert!(log.function("six").arguments().eq(["a", "type", "c", "d", "e", "f"]));
}

struct CleansUp;

#[instrument]
impl Drop for CleansUp {
    fn drop(&mut self) {
        leaf();
    }
}

#[instrument]
fn fails() {
    let _cleanup = CleansUp;
    scope!("part");
    fail();
}

#[instrument]
fn catches() {
    catch_unwind(fails).unwrap_err();
    leaf();
}

#[test]
fn a_panic_marks_the_frames_that_it_leaves_and_no_others() {
    let expected = [
        "catches;fails;part Panicked",
        "catches;fails;drop;leaf",
        "catches;fails;drop",
        "catches;fails Panicked",
        "catches;leaf",
        "catches",
    ];
    assert_eq!(record(catches).stacks(), expected);
}

#[instrument]
fn in_parts() {
    {
        scope!("first");
        fdr_writer::event("hello");
    }
    scope!(concat!("sec", "ond"));
    fdr_writer::typed_event(7, [0xff]);
}

#[test]
fn scopes_and_events_nest_on_a_named_thread() {
    let log = record(|| {
        fdr_writer::set_thread_name("a name longer than the system's");
        in_parts();
    });
    let expected = [
        "in_parts;first;None hello",
        "in_parts;first",
        "in_parts;second;Some(7) \\xff",
        "in_parts;second",
        "in_parts",
    ];
    assert_eq!(log.stacks(), expected);
    assert_eq!(log.0.threads()[0].name, "a name longer than the system's");
}

#[test]
fn a_destructor_of_a_thread_local_is_recorded() {
    thread_local!(static LATE: CleansUp = const { CleansUp });
    let log = record(|| std::thread::spawn(|| LATE.with(|_| ())).join().unwrap());
    assert_eq!(log.stacks(), ["drop;leaf", "drop"]);
}

#[instrument(slow = "1ms")]
fn sometimes_slow(time: Duration) {
    std::thread::sleep(time);
}

#[instrument(slow = "1h")]
mod patient {
    pub fn inherits() {
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
}

#[test]
fn a_call_over_its_own_limit_saves_a_snapshot() {
    let directory = tempfile::tempdir().unwrap();
    turn().record(&format!("snapshots={}", directory.path().display()), || {
        patient::inherits();
        sometimes_slow(Duration::from_millis(5));
    });
    let log = fdr_reader::Log::open(directory.path()).unwrap();
    let triggers = log.recordings().iter().flat_map(|recording| &recording.triggers);
    let names: Vec<_> = triggers.map(|it| log.function(it.function.unwrap()).name()).collect();
    assert_eq!(names, ["macros::calls::sometimes_slow"]);
}

#[test]
fn a_paused_function_records_once_it_is_enabled() {
    let log = turn().record("paused=true", || {
        leaf();
        fdr_writer::enable("*::calls::leaf").unwrap();
        in_parts();
        leaf();
    });
    assert_eq!(log.stacks(), ["None hello", "Some(7) \\xff", "leaf"]);
}

/// Forms that a wrapper or a local of the expansion would stop from compiling.
#[fdr_writer::instrument]
#[expect(non_upper_case_globals)]
mod delicate {
    use std::future::ready;

    const call: u8 = 1;

    pub trait Future {}
    impl Future for u8 {}

    pub fn not_a_future() -> impl Future + Into<u8> {
        call
    }

    pub fn recursive(depth: u8) -> impl std::future::Future<Output = u8> {
        if depth > 0 { recursive(depth - 1) } else { ready(2) }
    }

    #[track_caller]
    pub fn early(leaves: bool) -> impl std::future::Future<Output = u8> {
        if leaves {
            return ready(3);
        }
        ready(0)
    }

    pub async fn closure(limit: usize) -> impl Fn(&str) -> bool {
        move |text| text.len() > limit
    }
}

#[test]
fn delicate_forms_compile_and_give_their_values() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let values = runtime.block_on(async {
        [
            delicate::recursive(2).await,
            delicate::early(true).await,
            delicate::closure(1).await("ab").into(),
        ]
    });
    assert_eq!((delicate::not_a_future().into(), values), (1_u8, [2, 3, 1]));
}
