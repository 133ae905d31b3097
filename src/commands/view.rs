//! `fdr view`: a log in the browser.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use fdr_view::Server;

use super::slowest;
use crate::ui;
use crate::ui::input::{Functions, Logs, Scope};

const PATIENCE: Duration = Duration::from_millis(200);

/// Show a timeline, a flame graph and a table of functions in the browser
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  fdr view
  fdr view snapshots/
  ssh -L 8000:127.0.0.1:8000 server fdr view /var/log/app.fdr --port 8000")]
pub struct Args {
    #[command(flatten)]
    logs: Logs,
    /// Listen on this port of 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only print the URL
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    scope: Scope,
}

/// Does nothing without a display, where `xdg-open` would start a text browser in this terminal.
fn open_browser(url: &str) -> io::Result<()> {
    let set = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let has_display =
        !cfg!(target_os = "linux") || set("DISPLAY").or(set("WAYLAND_DISPLAY")).is_some();
    match set("BROWSER") {
        Some(browser) => open::with_detached(url, browser),
        None if has_display => open::that_detached(url),
        None => Ok(()),
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = args.logs.names.options(&Functions::default(), &args.scope)?;
    let port = args.port.unwrap_or(0);
    let server = Server::bind(port, args.logs.paths, options, slowest::explained);
    let server = Arc::new(server.with_context(|| {
        format!("cannot listen on port {port}; leave out --port for a free one")
    })?);
    let (sender, prepared) = mpsc::channel();
    thread::spawn({
        let server = Arc::clone(&server);
        move || sender.send(server.prepare())
    });
    // What is wrong with a log shows at once, and a long one shows its progress on the page.
    let is_prepared = prepared.recv_timeout(PATIENCE).ok().transpose()?.is_some();
    writeln!(io::stdout(), "{}", server.url())?;
    let serving = thread::spawn({
        let server = Arc::clone(&server);
        move || server.run()
    });
    if !args.no_open
        && let Err(error) = open_browser(&server.url_for_once()?)
    {
        ui::say(&format!("cannot open a browser: {error}"));
    }
    if !is_prepared {
        prepared.recv()??;
    }
    ui::say("open that URL in a browser; Ctrl-C ends the server");
    Ok(if serving.join().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
