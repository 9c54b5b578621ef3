// The parts of the admin API's JSON that the console reads.

export type Priority = "high" | "normal" | "low";
export type Tone = "good" | "warn" | "bad" | "quiet";

export interface Status {
  version: string;
  ready: boolean;
  replica: string;
  policy: { error: string | null; needs_restart: string[] };
  routes: Route[];
  upstreams: { name: string; servers: { ejected: boolean }[] }[];
  overload: Overload;
  switches: Switch[];
  level: { name: string; order: Signature } | null;
  levels: { name: string }[];
  cluster: { connected: boolean; replicas: { presence: string }[] } | null;
  deferred: { error: string | null; routes: Backlog[] } | null;
  storage_error: string | null;
}

export interface Route {
  name: string;
  priority: Priority | null;
  mode: "enforce" | "shadow";
  switched_off: boolean;
  traffic: Traffic;
  breakers: Breaker[];
  endpoint_breakers: Breaker[];
  fallbacks: string[];
}

export interface Breaker {
  state: "closed" | "half-open" | "open";
  admitting: number;
  endpoint: string | null;
}

export interface Traffic {
  rate: number;
  recent: Record<"shed" | "failed" | "fallback" | "abandoned" | "would_refuse", number>;
  last_refusal: string | null;
  p50_ms: number | null;
  p99_ms: number | null;
}

export interface Overload {
  signals: {
    response_time_seconds: number | null;
    in_flight: number;
    cpu: number | null;
    load: number | null;
    swamped: Cause | null;
  };
  ceilings: { name: string; ceiling: number; shedding: boolean }[];
  upstreams: Record<string, Upstream>;
  routes: Record<string, Timing>;
}

export interface Upstream {
  limit: number | null;
  shedding: boolean;
  shed_priorities: Priority[];
  cause: Cause | null;
  holding: Cause | null;
  at_fault: { route: string; endpoint: string } | null;
  core_over_capacity: boolean;
  signal_problem: string | null;
}

export interface Timing {
  baseline_seconds: number | null;
  response_time_seconds: number | null;
  in_flight: number;
  contained: boolean;
  endpoints: { shape: string; in_flight: number; cap: number | null }[];
}

export interface Cause {
  signal: string;
  value: number;
  baseline: number;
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
}

/** Each list is in the order core, high, normal, low. */
export interface Second {
  at: string;
  served: number[];
  failed: number[];
  shed: number[];
}

export interface GatewayEvent {
  time: string;
  kind: string;
  subject: string;
  message: string;
}

export interface Change {
  target: "switch" | "level";
  name: string;
  state?: "off" | "on";
}

export interface Changed {
  summary: string;
  routes: { name: string; off: boolean; rate: number; share: number; fallbacks: string[] }[];
  notes: string[];
  failures: string[];
}
