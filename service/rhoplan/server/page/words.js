// What the page's terms mean. Backticks mark code.

export const BLOCK =
  "A block is one layer of the model, run for one step of one candidate plan. It is the unit of compute here. " +
  "A step can stop early, and its depth is the number of blocks that it ran.";

export const RHO =
  "ρ (rho) is the shallowest depth's prediction error over the deepest's. Near 1, the extra blocks buy nothing.";

export const REGIME = "The regime says when depth helps, from training the model in two ways.";

export const REGIMES = {
  intrinsic: "Here it helps even after training on single steps.",
  created: "Here it helps only after training on several steps.",
  inversion: "Here, after training on several steps, the shallowest depth predicts best.",
  flat: "Here it makes little difference either way.",
  boundary: "Here, after training on single steps, it helps too little to call.",
};

export const KEPT =
  "Return is the mean sum of an episode's rewards. Kept is the share of `full`'s gain over not planning that a " +
  "planner keeps, with both on the same seeds. At least is its lower confidence bound.";

export const ERROR_RATIO =
  "Error is a planner's distance from goals and references, as a multiple of `full`'s on the same tasks. " +
  "Return is minus that distance, in the goal's units. " +
  "Worst kind is the same on the kind of task where it is greatest. These ran inside the model, not on a robot.";

export const SURPRISE =
  "Surprise is the model's error on a robot's last step, over its usual error: about 1 if the robot has not changed.";

export const CHECK =
  "The build's check runs closed loops inside deliberately wrong copies of the model, and not on the robot.";

export const FAILED_CHECK = "This model failed its build's check, so do not trust its plans. The causes are below.";

export const RESPONSES =
  "Step responses: how far a column moves, for each unit by which an action is raised and held. " +
  "The band is a standard error, and the dashed line is no change. Compare them with what you know of the robot.";

export const MARGINS =
  "Margin (green) is the least predicted slack, and is negative if broken. " +
  "Room (amber) is the most that was left for the model's error.";

export const PRESETS = {
  auto:
    "The quickest search that was measured to do nearly as well as `full`, or the best within a time limit. " +
    "It is `full` where none was measured, and for a task of your own on a model with a prior.",
  router: "`full`'s search, in which a small network chooses the depth of each step.",
  full: "The deepest model, with 128 candidate plans refined 3 times. Savings are counted against it.",
  paper: "The planner of the paper that the method comes from, for comparison: 256 candidates, twice.",
  policy: "No search: the action of the prior alone, which a search must beat to be worth its time.",
};

export const TERMS = {
  prior: "A policy that comes with some models. It suggests a plan, and the search starts from that.",
  anchor: "A charge for leaving the prior's plan, which keeps a search from following the model's errors.",
  routed: "Each step stops at the first depth whose difficulty, as a small network judges it, is under a threshold.",
  cascade: "A shallow depth does the bulk of the search, and the deepest scores the plans that may be returned.",
  corrected: "Steps are shallow, and each is shifted by what the deepest finds different along the best plan so far.",
  tapered:
    "A plan's first decisions, which settle the action, are predicted at the deepest depth, and the rest shallow.",
};

/** By the `controls` of /models: a tab's label, its class, and what it means. */
export const CONTROL = {
  true: {
    label: "controls",
    kind: "good",
    meaning: "This model controls its task: in its simulator, its plans beat not planning.",
  },
  null: {
    label: "not tested in closed loop",
    kind: "untested",
    meaning: "This model was not tested in closed loop: calibration ran its plans on no robot and in no simulator.",
  },
  false: {
    label: "does not control",
    kind: "weak",
    meaning: "This model does not control its task: in its simulator, its plans were not shown to beat not planning.",
  },
};

/** By a warning's code: why not to trust a plan, given the names concerned. */
export const WARNINGS = {
  unfamiliar: (names) => `The model has seen nothing like this ${names}, so do not trust its prediction.`,
  surprised: (names) => `The model's recent errors in ${names} are far above its usual ones.`,
  stale: (names) => `The reading of ${names} repeats, though it should have moved.`,
  broken: (names) => `The observation itself already breaks ${names}.`,
  stuck: (names) => `The plan rests short of its goal${names && `, held by ${names}`}.`,
  unconverged: () => "The search stopped while its last step still promised much.",
};

/** A planner, or a reply's settings, in a few words. */
export function plannerLabel(planner) {
  const { depth, threshold, cascade_depth, corrected_depth, deep_steps, tapered_depth, candidates, iterations } =
    planner;
  const mixed = {
    routed: `routed at ${threshold}`,
    cascade: `cascade from depth ${cascade_depth}`,
    corrected: `depth ${corrected_depth}, corrected`,
    tapered: `tapered to depth ${tapered_depth} after ${deep_steps} decisions`,
  };
  return `${mixed[depth] ?? `depth ${depth}`}, ${candidates} plans × ${iterations}`;
}
