// The API's documents, and what the dashboard adds to them. Only the type checker reads this file.

type Value = string | number | boolean;
type Tone = "good" | "warn" | "bad" | "info" | "idle";

interface Field {
  name: string;
  type: "flag" | "count" | "factor" | "duration" | "size" | "percent" | "text";
  default: string;
  allowed: string;
  help: string;
  live?: boolean;
}

interface Fields {
  balancer: Field[];
  member: Field[];
  lbmethods: string[];
  hcmethods: string[];
  readonly: boolean;
  fleet?: boolean;
}

interface FleetServer {
  name: string;
  state: "current" | "behind" | "silent";
  localedits: number;
  members: { busy: number }[];
  problems: { balancer: string; detail: string }[];
}

interface Fleet {
  name: string;
  server: string;
  error: string;
  servers: FleetServer[];
}

interface Configurable {
  settings: Record<string, Value>;
  overrides: Record<string, { configured: Value; local?: boolean }>;
  edits?: Record<string, { who: string; when: string; why: string }>;
  counters: Record<string, number>;
}

interface ApiMember extends Configurable {
  id: string;
  url: string;
  state: "up" | "warming" | "ejected" | "down";
  reason: string;
  since: string;
  added: boolean;
  spawned: boolean;
  source: "config" | "api" | "spawn" | "dns" | "srv" | "file";
  name?: string;
  drainedby?: "probe" | "discovery";
  untested?: boolean;
  findings?: string[];
  local?: boolean;
  share: number;
  latency: number;
}

interface Member extends ApiMember {
  version: number;
  /** Attempts a second. */
  rate: number;
  errorRate: number;
  actualShare: number | null;
  /** Seconds since its last request of a session. */
  stickyAge: number;
  /** The most requests seen in flight since it began to drain. */
  drainFrom: number;
}

type Figure = "requests" | "errors" | "failed" | "limited" | "retries" | "waiting" | "p50" | "p95" | "p99";
type Series = { start: number; since: number } & Record<Figure, (number | null)[]>;

interface ApiFinding {
  kind: string;
  severity: "critical" | "warning" | "notice";
  member?: string;
  since: string;
  detail: string;
}

interface KeptRequest {
  when: string;
  method: string;
  path: string;
  status: number;
  reason: string;
  waited: number;
  queued: number;
  attemptcount: number;
  attempts: { member: string; status?: number; failure?: string; connect?: number; time: number }[];
}

interface Discovery {
  source: string;
  target: string;
  members: number;
  lastsuccess: string | null;
  error: string;
}

interface RemovedMember {
  id: string;
  url: string;
  route: string;
  local?: boolean;
}

interface Group {
  name: string;
  members: number;
  usable: number;
  busy: number;
  share: number;
  closed: boolean;
}

interface Side {
  requests: number;
  errors: number;
  "4xx": number;
  p50: number | null;
  p95: number | null;
}

interface Rollout {
  started: string;
  group: string;
  state: "running" | "promoted" | "rolled-back" | "aborted";
  steps: number[];
  step: number;
  share: number;
  reason: string;
  canary: Side;
  rest: Side;
}

interface ApiBalancer extends Configurable {
  name: string;
  vhost: string;
  revision: string;
  findings: ApiFinding[];
  morefindings?: number;
  figures?: [string, ...number[]][];
  window?: number;
  spawn?: { starting: number; restarting: boolean; failure: string };
  discovery?: Discovery[];
  removed?: RemovedMember[];
  groups?: Group[];
  rollout?: Rollout;
  history: Series;
}

interface Balancer extends ApiBalancer {
  key: string;
  members: Member[];
}

interface BalancerEvent {
  id: number;
  automatic: boolean;
  when: string;
  who: string;
  vhost: string;
  balancer: string;
  member: string;
  what: string;
  old: string;
  new: string;
  why: string;
}

interface Change {
  op?: "set" | "add" | "remove";
  member?: string;
  url?: string;
  settings?: Record<string, Value | null>;
  expect?: Record<string, Value>;
}

interface Status {
  label: string;
  tone: Tone;
  icon: keyof typeof import("./icons.js").SHAPES;
}

interface Finding extends Status {
  key: string;
  /** Its URL. */
  member?: string;
  why: string;
  since?: string;
}

/** A part of the page that is built once and then kept up to date. */
interface Part<T = void> {
  element: HTMLElement;
  update(data: T): void;
}

interface View extends Part {
  title: string;
  destroy?(): void;
}
