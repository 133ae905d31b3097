//! The table in the terminal, and its keys.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Row, Table};
use ratatui::{DefaultTerminal, Frame};

use super::sample::{Column, HEADINGS, Sample, Sampler};
use super::target::Target;

const KEYS: &str =
    "\u{2190}\u{2192} sort   \u{2191}\u{2193} scroll   / filter   s snapshot   q quit";
const WIDTHS: [u16; 6] = [12, 9, 9, 9, 7, 7];
const PAGE: usize = 20;

#[derive(Default)]
struct Screen {
    sample: Option<Sample>,
    column: Column,
    filter: String,
    is_typing: bool,
    /// The rows above the first that is shown.
    scrolled: usize,
    message: Option<String>,
}

fn row<'a>(cells: impl IntoIterator<Item = Line<'a>>) -> Row<'a> {
    let align = |(place, cell): (usize, Line<'a>)| {
        if place < WIDTHS.len() { cell.right_aligned() } else { cell }
    };
    Row::new(cells.into_iter().enumerate().map(align))
}

/// As much of a name's end as fits, since that tells names apart.
fn end_of(name: &str, room: usize) -> String {
    match name.chars().count().saturating_sub(room) {
        0 => name.into(),
        over => std::iter::once('\u{2026}').chain(name.chars().skip(over + 1)).collect(),
    }
}

impl Screen {
    fn draw(&mut self, frame: &mut Frame<'_>) {
        let [top, middle, bottom] = frame.area().layout(&Layout::vertical([
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(1),
        ]));
        let filter = self.filter.to_lowercase();
        let all = self.sample.iter().flat_map(|sample| sample.sorted(self.column));
        let rows = Vec::from_iter(
            all.filter(|own| own.cells[WIDTHS.len()].to_lowercase().contains(&filter)),
        );
        self.scrolled = self
            .scrolled
            .min(rows.len().saturating_sub(usize::from(middle.height).saturating_sub(1)));
        let shown = rows[self.scrolled..].iter().take(middle.height.into());
        let figures: u16 = WIDTHS.iter().map(|width| width + 1).sum();
        let room = usize::from(middle.width.saturating_sub(figures));
        let shown = shown.map(|own| {
            let (figures, name) = own.cells.split_at(WIDTHS.len());
            row(figures
                .iter()
                .map(|cell| Line::from(cell.as_str()))
                .chain([Line::from(end_of(&name[0], room))]))
        });
        let heading = |(place, text)| {
            if place == self.column as usize {
                Line::from(text).reversed()
            } else {
                Line::from(text)
            }
        };
        let widths = WIDTHS.map(Constraint::Length).into_iter().chain([Constraint::Fill(1)]);
        let table = Table::new(shown, widths)
            .header(row(HEADINGS.into_iter().enumerate().map(heading)).bold());
        frame.render_widget(
            self.sample.as_ref().map_or("taking the first sample", |sample| &sample.heading),
            top,
        );
        frame.render_widget(table, middle);
        let footer = match &self.message {
            _ if self.is_typing => format!("filter: {}_", self.filter),
            Some(message) => message.clone(),
            None if filter.is_empty() => KEYS.into(),
            None => format!("{KEYS}   filter: {}", self.filter),
        };
        frame.render_widget(footer, bottom);
    }

    fn sort_by_next(&mut self, step: usize) {
        let columns = Column::value_variants();
        self.column = columns[(self.column as usize + step) % columns.len()];
    }

    /// Says whether to go on.
    fn take(&mut self, key: KeyEvent, target: &Target) -> bool {
        self.message = None;
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char(letter) if self.is_typing => self.filter.push(letter),
            KeyCode::Backspace if self.is_typing => _ = self.filter.pop(),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc => (self.filter, self.is_typing) = (String::new(), false),
            KeyCode::Char('q') => return false,
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Char('s') => {
                let saved = target.snapshot().map(|path| format!("saved {}", path.display()));
                self.message = Some(saved.unwrap_or_else(|error| error.to_string()));
            }
            KeyCode::Right => self.sort_by_next(1),
            KeyCode::Left => self.sort_by_next(Column::value_variants().len() - 1),
            KeyCode::Down => self.scrolled += 1,
            KeyCode::Up => self.scrolled = self.scrolled.saturating_sub(1),
            KeyCode::PageDown => self.scrolled += PAGE,
            KeyCode::PageUp => self.scrolled = self.scrolled.saturating_sub(PAGE),
            _ => {}
        }
        true
    }

    fn follow(
        &mut self,
        terminal: &mut DefaultTerminal,
        target: &Target,
        samples: &mpsc::Receiver<Result<Sample>>,
    ) -> Result<()> {
        loop {
            for sample in samples.try_iter() {
                self.sample = Some(sample?);
            }
            terminal.draw(|frame| self.draw(frame))?;
            if event::poll(Duration::from_millis(100))?
                && let Event::Key(key) = event::read()?
                && !self.take(key, target)
            {
                return Ok(());
            }
        }
    }
}

pub fn run(target: &Target, mut sampler: Sampler, column: Column) -> Result<()> {
    let (sender, samples) = mpsc::sync_channel(1);
    thread::spawn(move || while sender.send(sampler.next()).is_ok() {});
    let result =
        Screen { column, ..Screen::default() }.follow(&mut ratatui::try_init()?, target, &samples);
    ratatui::restore();
    result
}
