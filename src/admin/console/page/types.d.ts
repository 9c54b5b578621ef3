// The parts of the admin API's JSON that the console reads.

export type Priority = "high" | "normal" | "low";
export type Lane = "core" | Priority;
export type Tone = "good" | "warn" | "bad" | "quiet";
export type Verdict =
  "idle" | "healthy" | "slow" | "over-capacity" | "abandoned" | "hanging" | "failing";

/** What the page is drawn from. */
export interface View {
  status: Status;
  /** By route, its oldest deferred requests, or why they cannot be listed. */
  deferred: Map<string, Deferred[] | string>;
  search: string;
  readOnly: boolean;
  /** The switch whose button was last pressed. */
  changed: string | undefined;
}

export interface Status {
  version: string;
  replica: string;
  core: { verdict: Verdict; headline: string; routes: string[] };
  notices: Notice[];
  routes: Route[];
  upstreams: Upstream[];
  overload: Overload;
  switches: Switch[];
  level: Level | null;
  scheduled: Level[];
  levels: { name: string }[];
  cluster: { replicas: { name: string; presence: "live" | "silent" | "lost" }[] } | null;
  deferred: { routes: Backlog[] } | null;
}

export interface Notice {
  tone: "bad" | "warn" | "planned";
  text: string;
  names: string[];
}

export interface Route {
  name: string;
  priority: Priority | null;
  upstream: string;
  mode: "enforce" | "shadow";
  switch: string | null;
  switched_off: boolean;
  core: {
    verdict: Verdict;
    why: string | null;
    arriving: number;
    waiting: number;
    overdue: number;
    usual_ms: number | null;
  } | null;
  traffic: Traffic;
  breakers: Breaker[];
  endpoint_breakers: Breaker[];
  bulkhead: { in_flight: number; max_in_flight: number } | null;
  fallbacks: string[];
}

export interface Breaker {
  state: "closed" | "half-open" | "open";
  admitting: number;
  endpoint: string | null;
  opening: { at: string; why: string } | null;
}

export interface Traffic {
  rate: number;
  recent: Record<"shed" | "failed" | "fallback" | "abandoned" | "would_refuse", number>;
  in_flight: number;
  p50_ms: number | null;
  p99_ms: number | null;
}

export interface Overload {
  signals: {
    response_time_seconds: number | null;
    in_flight: number;
    cpu: number | null;
    load: number | null;
  };
  ceilings: { name: string; ceiling: number; shedding: boolean }[];
  upstreams: Record<
    string,
    { limit: number | null; shedding: boolean; cause: { signal: string } | null }
  >;
  routes: Record<string, { contained: boolean; endpoints: Endpoint[] }>;
}

export interface Upstream {
  name: string;
  servers: Server[];
  capacity_per_second: number | null;
  capacity_seen: string | null;
  capacity_in_use: number | null;
  core_could_grow: number | null;
}

export interface Server {
  address: string;
  ejected: boolean;
  why: string | null;
  warming: boolean;
  state_seconds: number;
  in_flight: number;
  response_time_seconds: number | null;
}

export interface Endpoint {
  shape: string;
  rate: number;
  in_flight: number;
  cap: number | null;
  shedding: boolean;
  response_time_seconds: number | null;
}

export interface Level {
  name: string;
  order: Signature;
}

export interface Signature {
  by: string;
  at: string;
  reason: string | null;
  until: string | null;
}

export interface Switch {
  name: string;
  routes: string[];
  off: boolean;
  by_hand: boolean;
  by_level: boolean;
  order: Signature | null;
}

export interface Backlog {
  route: string;
  waiting: number;
  dead: number;
  oldest_seconds: number | null;
  held: string | null;
}

export interface Deferred {
  request: string;
  accepted: string;
  state: string;
  note: string;
}

export type Outcomes = Record<"served" | "shed" | "failed" | "abandoned", number>;

export interface History {
  since: string;
  until: string;
  step_seconds: number;
  points: ({ at: string } & Record<Lane, Outcomes>)[];
  errors: string[];
}

export interface EventPage {
  events: { id: number; time: string; kind: string; subject: string; message: string }[];
  more: boolean;
  repeats?: Record<number, { failed: number; since: string }>;
}

export type Change = {
  target: "switch" | "level";
  name: string;
  state?: "off" | "on";
  /** The `data-key` of its button. */
  key: string;
  /** The order that stood when it was first previewed. */
  replaces?: number;
  /** The order that stopped an earlier try. */
  conflict?: string;
};

export interface Changed {
  replaces: number;
  routes: { name: string; off: boolean; rate: number; share: number; fallbacks: string[] }[];
  notes: string[];
  failures: string[];
}
