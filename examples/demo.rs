//! A small search engine: four threads index generated documents, then answer queries.
//!
//! ```sh
//! cargo build --release --bins --example demo
//! target/release/fdr record -o demo.fdr -- target/release/examples/demo
//! target/release/fdr report demo.fdr
//! ```
//!
//! It has no set-up code. Phrase queries and removal never run, which `fdr coverage` shows.

use std::collections::HashMap;
use std::thread;

use fdr_writer::instrument;

const THREADS: u32 = 4;
const DOCUMENTS_PER_THREAD: u32 = 300;
const QUERIES_PER_THREAD: u32 = 100;

#[instrument]
mod text {
    /// Made-up words, of which a few are common and most are rare.
    pub fn generate(seed: u32, words: usize) -> String {
        const SYLLABLES: [&str; 8] = ["ka", "lo", "mi", "ren", "tu", "sha", "vor", "Ne"];
        let mut state = u64::from(seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
        let mut text = String::new();
        for _ in 0..words {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            for syllable in 0..=state >> 62 {
                text.push_str(SYLLABLES[(state >> (32 + 3 * syllable)) as usize % 8]);
            }
            text.push(' ');
        }
        text
    }

    pub fn tokenize(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_lowercase).collect()
    }

    pub fn count_terms(mut terms: Vec<String>) -> Vec<(String, u32)> {
        terms.sort_unstable();
        terms.chunk_by(String::eq).map(|run| (run[0].clone(), run.len() as u32)).collect()
    }
}

/// For each term, the documents that have it and how often.
#[derive(Default)]
struct Index {
    postings: HashMap<String, Vec<(u32, u32)>>,
}

#[instrument]
impl Index {
    fn build(shard: u32) -> Index {
        let mut index = Index::default();
        for document in shard * DOCUMENTS_PER_THREAD..(shard + 1) * DOCUMENTS_PER_THREAD {
            index.add(document, &text::generate(document, 200));
        }
        index
    }

    #[instrument(args(document))]
    fn add(&mut self, document: u32, text: &str) {
        for (term, count) in text::count_terms(text::tokenize(text)) {
            self.postings.entry(term).or_default().push((document, count));
        }
    }

    fn remove(&mut self, document: u32) {
        self.postings.values_mut().for_each(|list| list.retain(|&(id, _)| id != document));
    }

    fn merge(mut self, other: Index) -> Index {
        for (term, list) in other.postings {
            self.postings.entry(term).or_default().extend(list);
        }
        self
    }

    fn search(&self, query: &str) -> Vec<u32> {
        if let Some(phrase) = query.strip_prefix('"') {
            return self.search_phrase(phrase.trim_end_matches('"'));
        }
        let mut scores = HashMap::new();
        text::tokenize(query).iter().for_each(|term| self.score(term, &mut scores));
        best(scores, 10)
    }

    fn search_phrase(&self, phrase: &str) -> Vec<u32> {
        let mut documents = self.search(phrase);
        documents.retain(|&document| text::generate(document, 200).contains(phrase));
        documents
    }

    /// Adds a term's share to the scores. A rare term weighs more.
    fn score(&self, term: &str, scores: &mut HashMap<u32, f64>) {
        let Some(list) = self.postings.get(term) else { return };
        let rarity = (f64::from(THREADS * DOCUMENTS_PER_THREAD) / list.len() as f64).ln_1p();
        for &(document, count) in list {
            *scores.entry(document).or_default() += rarity * f64::from(count).sqrt();
        }
    }
}

#[instrument]
fn best(scores: HashMap<u32, f64>, limit: usize) -> Vec<u32> {
    let mut ranked = Vec::from_iter(scores);
    ranked.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    ranked.iter().take(limit).map(|&(document, _)| document).collect()
}

#[instrument]
fn answer_queries(index: &Index, client: u32) -> usize {
    let queries = (0..QUERIES_PER_THREAD).map(|query| text::generate(!(query << 8 | client), 2));
    queries.map(|query| index.search(&query).len()).sum()
}

fn on_each_thread<T: Send>(name: &str, work: impl Fn(u32) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let spawn = |number| {
            let builder = thread::Builder::new().name(format!("{name}-{number}"));
            builder.spawn_scoped(scope, move || work(number)).expect("cannot start a thread")
        };
        let threads = Vec::from_iter((0..THREADS).map(spawn));
        threads.into_iter().map(|thread| thread.join().expect("a worker panicked")).collect()
    })
}

/// The arguments, if any, are documents to leave out.
fn main() {
    let shards = on_each_thread("indexer", Index::build);
    let mut index = shards.into_iter().fold(Index::default(), Index::merge);
    std::env::args().filter_map(|id| id.parse().ok()).for_each(|id| index.remove(id));
    let hits: usize =
        on_each_thread("client", |client| answer_queries(&index, client)).iter().sum();
    let (terms, queries) = (index.postings.len(), THREADS * QUERIES_PER_THREAD);
    println!("{terms} terms, {queries} queries, {hits} hits");
}
