//! How far `CLOCK_MONOTONIC` has run from the header's rate, by the clock pairs of a recording.
//!
//! A pair is two readings, `CLOCK_MONOTONIC` first. If its thread was interrupted between them it is
//! *late*: it shows too little drift, and never too much. A process in another time namespace, and
//! every process after a suspend, has pairs that are all off by one step. So pairs are first sorted
//! into *tracks* without a step, and then a few sound ones are picked for the clock to run through.
//!
//! The result depends only on the set of pairs: not on their order, their files or any filter.

use fdr_core::header::Header;

use super::epoch::length;

/// One second. All times here are nanoseconds.
const SECOND: f64 = 1e9;
/// How far apart the two readings of a sound pair may be.
const JITTER: f64 = 200.0;
/// The least difference that is taken for a step. Time namespaces usually differ by whole seconds.
const STEP: f64 = SECOND / 2.0;
/// How fast drift may grow: the kernel lets NTP correct its rate by 500 ppm, and the header errs too.
const MAX_RATE: f64 = 700e-6;
/// How fast it may grow if most pairs agree: chrony slews by a twelfth, perhaps during calibration.
const MAX_AGREED_RATE: f64 = 0.125;
/// How far the header's rate can be off, if it was measured on a busy machine.
const HEADER_ERROR: f64 = 200e-6;
/// How much the rate may change between pairs without making one look late.
const WANDER: f64 = 2e-6;
/// Of the pairs in each stretch this long, only the least late is kept.
const STRETCH: f64 = SECOND / 10.0;
/// So many pairs are not all late.
const QUORUM: usize = 3;
/// The most tracks. Pairs that fit none of them are ignored.
const MAX_TRACKS: usize = 64;

/// The two clocks at the start of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pair {
    pub ticks: u64,
    pub monotonic: u64,
}

/// A pair, compared with the header.
#[derive(Clone, Copy, Debug)]
struct Point {
    /// The time since the header's pair, at the header's rate.
    time: f64,
    /// How much more than that `CLOCK_MONOTONIC` has advanced.
    drift: f64,
    /// It is the least late of several.
    is_confirmed: bool,
}

/// The header's pair, which the writer takes with care.
const START: Point = Point { time: 0.0, drift: 0.0, is_confirmed: true };

impl Point {
    fn rate_to(self, other: Point) -> f64 {
        (other.drift - self.drift) / (other.time - self.time)
    }

    /// The drift at `time` on the line through this point and `other`.
    fn line_to(self, other: Point, time: f64) -> f64 {
        self.drift + self.rate_to(other) * (time - self.time)
    }

    /// Whether a clock that drifts at about `rate` could go from here to `later`, give or take `slack`.
    fn reaches(self, later: Point, rate: f64, slack: f64) -> bool {
        let between = later.time - self.time;
        (later.drift - self.drift - rate * between).abs() <= MAX_RATE * between + slack
    }

    /// Whether this lies below the line through `a` and `b` by more than their errors explain.
    fn is_below(self, a: Point, b: Point) -> bool {
        let to_a = (self.time - a.time).abs();
        let to_b = (self.time - b.time).abs();
        let slack = JITTER * (to_a + to_b) / (b.time - a.time) + WANDER * to_a.min(to_b);
        self.drift < a.line_to(b, self.time) - slack
    }
}

/// The drift at the starts of some epochs, from that of the recording's first, where it is zero.
/// Gives none if the pairs know no better than the header, by which an epoch takes `nominal`.
pub(super) fn corrections(
    header: &Header,
    nominal: u64,
    pairs: impl Iterator<Item = Pair>,
) -> Vec<(u64, i64)> {
    if header.clock != Header::CLOCK_TSC {
        return Vec::new();
    }
    let points = points(header, nominal, pairs);
    let path = spaced(&path(tracks(&points)));
    if path.len() < 2 {
        return Vec::new();
    }
    let start = header.start_ticks.get();
    let epoch_length = nominal as f64;
    let before_start = length(start & u64::from(u32::MAX), nominal) as f64;
    let drift_at = |epoch: u64| {
        let time = epoch as f64 * epoch_length - before_start;
        let next = path.partition_point(|point| point.time <= time).clamp(1, path.len() - 1);
        path[next - 1].line_to(path[next], time)
    };
    let mut epochs = Vec::new();
    for point in &path {
        let epoch = (((point.time + before_start) / epoch_length) as u64).min(1 << 32);
        epochs.extend([epoch, epoch + 1]);
    }
    // So far on that rounding does not change the last rate.
    epochs.push(1 << 33);
    epochs.sort_unstable();
    epochs.dedup();
    let correction = |epoch| ((start >> 32) + epoch, (drift_at(epoch) - drift_at(0)) as i64);
    epochs.into_iter().map(correction).collect()
}

/// The pairs in order of time, each once. Converted logs have zeros for `CLOCK_MONOTONIC`.
fn points(header: &Header, nominal: u64, pairs: impl Iterator<Item = Pair>) -> Vec<Point> {
    let start = header.start_ticks.get();
    let mut pairs: Vec<_> =
        pairs.filter(|pair| pair.monotonic != 0 && pair.ticks > start).collect();
    pairs.sort_unstable();
    pairs.dedup();
    let point = |pair: Pair| {
        let time = length(pair.ticks - start, nominal);
        let passed = i128::from(pair.monotonic) - i128::from(header.start_monotonic.get());
        Point { time: time as f64, drift: (passed - i128::from(time)) as f64, is_confirmed: false }
    };
    pairs.into_iter().map(point).collect()
}

/// Gives each point to the nearest track that can reach it, and thins the tracks.
fn tracks(points: &[Point]) -> Vec<Vec<Point>> {
    let mut tracks: Vec<Vec<Point>> = Vec::new();
    for &point in points {
        let end = |track: &[Point]| track[track.len() - 1];
        let distance = |track: &[Point]| (end(track).drift - point.drift).abs();
        let has_room = tracks.len() < MAX_TRACKS;
        let reaching = tracks.iter_mut().filter(|track| end(track).reaches(point, 0.0, STEP));
        match reaching.min_by(|a, b| distance(a).total_cmp(&distance(b))) {
            Some(track) => track.push(point),
            None if has_room => tracks.push(vec![point]),
            None => {}
        }
    }
    tracks.iter().map(|track| thinned(track)).collect()
}

/// The least late point of each stretch.
fn thinned(track: &[Point]) -> Vec<Point> {
    let stretch = |point: &Point| (point.time / STRETCH) as u64;
    let best = |near: &[Point]| {
        let best = near.iter().max_by(|a, b| a.drift.total_cmp(&b.drift))?;
        Some(Point { is_confirmed: near.len() >= QUORUM, ..*best })
    };
    track.chunk_by(|a, b| stretch(a) == stretch(b)).filter_map(best).collect()
}

/// The median rate of a track's drift, or zero if it has too few points or makes no sense.
fn agreed_rate(track: &[Point]) -> f64 {
    let mut rates: Vec<_> = track.windows(2).map(|both| both[0].rate_to(both[1])).collect();
    rates.sort_unstable_by(f64::total_cmp);
    let median = rates.get(rates.len() / 2).copied().unwrap_or(0.0);
    let agreeing = rates.iter().filter(|&rate| (rate - median).abs() <= MAX_RATE).count();
    if agreeing >= QUORUM && median.abs() <= MAX_AGREED_RATE { median } else { 0.0 }
}

/// The sound points that the clock runs through, from [`START`] on.
fn path(mut tracks: Vec<Vec<Point>>) -> Vec<Point> {
    // The header's own track starts nearest to it. A pair or two may only be very late.
    let is_slight = |track: &[Point]| track.len() < QUORUM && !track[0].is_confirmed;
    let candidates = tracks.iter().enumerate().filter(|(_, one)| START.reaches(one[0], 0.0, STEP));
    let own = candidates.min_by_key(|(_, track)| (is_slight(track), track[0].drift.abs() as u64));
    let mut path = match own {
        Some((index, _)) => sound(START, &tracks.remove(index)),
        None => vec![START],
    };

    // Beyond its end, another track still tells the rate.
    let end = path[path.len() - 1];
    let beyond = |track: &Vec<Point>| {
        let rest = &track[track.partition_point(|point| point.time <= end.time + STRETCH)..];
        let first = rest.iter().take(QUORUM).enumerate();
        // The first point is taken on trust, so it should be the least late of a few.
        let (index, first) = first.max_by(|a, b| a.1.drift.total_cmp(&b.1.drift))?;
        Some(sound(*first, &rest[index + 1..]))
    };
    let span = |points: &[Point]| points[points.len() - 1].time - points[0].time;
    let longest = tracks.iter().filter_map(beyond).max_by(|a, b| span(a).total_cmp(&span(b)));
    if let Some(other) = longest
        && span(&other) >= SECOND
    {
        let step = other[0].line_to(other[other.len() - 1], end.time) - end.drift;
        path.extend(other.iter().map(|point| Point { drift: point.drift - step, ..*point }));
    }
    path
}

/// `first`, and the points of `track` after it that are neither late nor beyond a step.
fn sound(first: Point, track: &[Point]) -> Vec<Point> {
    let rate = agreed_rate(track);
    let mut kept = vec![first];
    let mut doubted = 0;
    for (index, &point) in track.iter().enumerate() {
        let last = kept[kept.len() - 1];
        // Over a shorter time, a pair's error would outweigh the header's.
        let baseline = if point.is_confirmed { STRETCH } else { SECOND };
        let is_plausible = last.reaches(point, 0.0, 0.0) || last.reaches(point, rate, 0.0);
        if point.time - last.time < baseline || !is_plausible {
            continue;
        }
        if !point.is_confirmed && doubted < QUORUM && looks_late(point, &kept, &track[index + 1..])
        {
            doubted += 1;
            continue;
        }
        kept.push(point);
        doubted = 0;
    }
    kept
}

/// Whether a point lies below both the course so far and the way on to the next points. Where the
/// rate has really changed, it lies below only one of them.
fn looks_late(point: Point, kept: &[Point], next: &[Point]) -> bool {
    let last = kept[kept.len() - 1];
    let is_below_way_on = next.iter().take(QUORUM).any(|&next| point.is_below(last, next));
    match kept {
        [.., before, _] => point.is_below(*before, last) && (is_below_way_on || next.is_empty()),
        _ if next.is_empty() => last.rate_to(point) < -HEADER_ERROR,
        _ => is_below_way_on,
    }
}

/// The first and the last point, and between them some that are a second apart, so that jitter does
/// not change the rate.
fn spaced(path: &[Point]) -> Vec<Point> {
    let mut spaced: Vec<Point> = Vec::new();
    for &point in path[1..].iter().rev() {
        if spaced.last().is_none_or(|next| (SECOND..=next.time - SECOND).contains(&point.time)) {
            spaced.push(point);
        }
    }
    spaced.push(START);
    spaced.reverse();
    spaced
}
