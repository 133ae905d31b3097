//! `args` and `ret`.

use std::cell::Cell;
use std::fmt;

use fdr_reader::Step;
use fdr_writer::instrument;

use crate::support::{Recorded, finish, pend, record, turn};

/// Each call and poll as `name=value, ... = result`.
fn values(log: &Recorded) -> Vec<String> {
    let mut all = Vec::new();
    log.visit(|step| {
        if let Step::Call(call) = step {
            let names = log.0.function(call.frame.function()).arguments();
            let named =
                names.zip(call.frame.values()).map(|(name, value)| format!("{name}={value}"));
            let result = call.frame.result().map(|result| format!(" = {result}"));
            all.push(Vec::from_iter(named).join(", ") + &result.unwrap_or_default());
        }
    });
    all
}

/// Counts how often it is formatted.
#[derive(Default)]
struct Port(Cell<u32>);

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.set(self.0.get() + 1);
        f.write_str(":80")
    }
}

#[derive(Default)]
#[allow(dead_code, reason = "clippy sees the code without the attribute")]
struct Server {
    id: u8,
    port: Port,
}

impl Server {
    #[instrument(args(self.id, path, share, mark, %self.port, ?path, len = path.len(), pair), ret)]
    fn serve(
        &self,
        path: &str,
        share: f32,
        mark: char,
        pair: (u8, Option<f64>),
    ) -> Result<u8, String> {
        if path.is_empty() {
            return Err("empty".into());
        }
        Ok(path[1..].parse().map_err(|_| "no number")?)
    }

    #[instrument(args(key, self.port), ret)]
    async fn find(&self, key: String) -> f64 {
        pend(1).await;
        key.len() as f64 / 2.0
    }

    #[instrument(ret(Display))]
    fn port_mut(&mut self) -> &mut Port {
        &mut self.port
    }
}

#[test]
fn texts_floats_expressions_and_results_are_recorded() {
    let mut server = Server { id: 7, ..Server::default() };
    let log = record(|| {
        assert_eq!(server.serve("/5", 0.1, 'x', (1, Some(2.5))), Ok(5));
        assert!(server.serve("", -2.0, '\n', (0, None)).is_err());
        assert_eq!(finish(server.find("abc".into())), 1.5);
        server.port_mut();
    });
    assert_eq!(
        values(&log),
        [
            r#"self.id=7, path="/5", share=0.1, mark='x', self.port=:80, path="/5", len=2, pair=(1, Some(2.5)) = Ok(5)"#,
            r#"self.id=7, path="", share=-2.0, mark='\n', self.port=:80, path="", len=0, pair=(0, None) = Err("empty")"#,
            r#"key="abc", self.port=:80"#,
            r#"key="abc", self.port=:80 = 1.5"#,
            " = :80",
        ]
    );
}

#[instrument(args(text, endless = ?Endless))]
fn takes(text: &str) {}

#[allow(dead_code, reason = "clippy sees the code without the attribute")]
struct Endless;

impl fmt::Debug for Endless {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        loop {
            f.write_str("ab")?;
        }
    }
}

#[test]
fn a_long_value_is_cut_at_a_character() {
    let log = record(|| takes(&format!("a{}", "é".repeat(100))));
    assert_eq!(
        values(&log),
        [format!("text=\"a{}\"..., endless={}...", "é".repeat(63), "ab".repeat(64))]
    );
}

#[test]
fn nothing_is_formatted_unless_it_is_recorded() {
    let (turn, mut server) = (turn(), Server::default());
    let mut work = || {
        let _ = server.serve("", 0.0, 'x', (0, None));
        finish(server.find(String::new()));
        server.port_mut();
    };
    work();
    turn.record("mode=count", &mut work);
    turn.record("skip=*Server*", &mut work);
    assert_eq!(server.port.0.get(), 0);
}
