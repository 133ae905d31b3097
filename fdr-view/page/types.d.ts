// What the server answers, and what the page keeps. Times are nanoseconds from the log's start.

type Times = [number, number];
/** By number, each function's short and whole name. */
type Named = { names?: Record<string, [string, string]> };

/** Names a call. */
type Spot = { thread: number; function: number; start: number; end: number; task?: number | null; precise?: number | null; isLate?: boolean; mayBeShorter?: boolean; mayBeLonger?: boolean };
type Part = { range: Times | null; threads: number[] | null };

/** All that the URL holds. */
type State = Part & {
  /** A name in the list; empty for all of them as one. */
  log: string | null;
  view: Times | null;
  call: Spot | null;
  function: number | null;
  search: string;
  tab: string;
  sort: string;
  /** The stack that the flame graph is zoomed to. */
  stack: number[];
};

type ListRow = { name: string; cause: string; function?: string | null; duration?: number | null; date?: string | null };
type Gap = { start: number; end: number; kind: "overwritten" | "lost" | "outside" | "late" };
type Thread = { label: string; depth: number; recording: number; gaps: Gap[]; killed: { time: number; signal: string } | null };
type Overview = Named & {
  title: string;
  times: Times | null;
  events: number;
  isRunning: boolean;
  hasWaits: boolean;
  /** The length of a tick, if the clock was coarse. */
  resolution: number | null;
  notices: string[];
  threads: Thread[];
  /** For each recording, how many functions were off from each time on. */
  off: [number, number][][];
  triggers: { time: number; thread: number | null; cause: string }[];
  opening: { reason: string; times: Times; call: Spot | null } | null;
};

type Bar = { start: number; end: number; function: number; calls: number; task: number; marks: number };
type WaitKind = "blocked" | "preempted" | "unknown";
type Wait = [start: number, end: number, kind: WaitKind, length: number];
type Note = [time: number, count: number, text: string];
type Lane = { thread: number; rows: Bar[][]; waits: Wait[]; notes: Note[]; isCut: boolean; values?: [depth: number, start: number, text: string][] };
type PackedLane = Omit<Lane, "rows"> & { rows: number[][] };

type Row = {
  function: number;
  calls: number;
  counted?: number;
  isCountExact?: boolean;
  total: number;
  self: number;
  blocked: number | null;
  p50: number | null;
  p99: number | null;
  max: number | null;
  hasTail?: boolean;
  hasTailCallee?: boolean;
  lacksShortCalls?: boolean;
  /** Whether its durations are from the precise clock. */
  isPrecise?: boolean;
  mayBeBlockedLonger?: boolean;
  remarks?: [inferred: number, open: number, unwound: number, switchedOff: number];
};
/** If it `isPartial`, short calls are left out, and their time is their callers'. */
type Estimate = { isEstimate?: boolean; isPartial?: boolean };
type Profile = Named & Estimate & { total: number; rows: Row[] };
type FlameNode = [depth: number, function: number, total: number, self: number, calls: number, hasTail: boolean];
type Flame = Named & Estimate & { nodes: FlameNode[]; notice: string | null };
type Edge = [function: number | null, calls: number, total: number];
type Surroundings = { bins: [number, number][]; callers: Edge[]; callees: Edge[] };
type FunctionFigures = Named & Estimate & Surroundings & { slowest: Spot[] };
type Frame = Estimate & {
  stack: [function: number, values: string | null][];
  start: number;
  self: number;
  blocked: number | null;
  preempted: number | null;
  marks: number;
  task: number | null;
  root: number | null;
};
type Why = { text: string | null; root: number | null };
type Listing = { place: string; line: number; lines: [number, string][] };

/** The data in a file of its own. */
type Embedded = Named & {
  overview: Overview;
  why: string | null;
  root: number | null;
  merged: string | null;
  profile: Profile;
  flame: Flame;
  functions: Record<string, Surroundings>;
  places: Record<string, string>;
  lanes: PackedLane[];
};

/** The server, or the data in the file. */
interface Source {
  canRefresh: boolean;
  choose(log: string | null): void;
  refresh(): Promise<unknown>;
  progress(): Promise<{ stage: string; share: number }>;
  list(): Promise<ListRow[]>;
  overview(): Promise<Overview>;
  timeline(times: Times, pixels: number, threads: number[]): Promise<Lane[]>;
  profile(part: Part): Promise<Profile>;
  flame(part: Part): Promise<Flame>;
  function(part: Part, number: number): Promise<FunctionFigures>;
  frame(spot: Spot): Promise<Frame | null>;
  why(spot: Spot): Promise<Why>;
  listing(number: number): Promise<Listing>;
}
