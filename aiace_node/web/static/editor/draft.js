// The structures being edited, with undo and redo.
//
// A change has the form that the node stores: {name, color?, removed?, rejected?, slices?}, where a
// slice is {z, contours, clicks, pinned} and `contours: null` puts the slice back as it was opened.

const byZ = (slices, value) => new Map(slices.map((slice) => [slice.z, value(slice)]));

function structureFrom({ slices = [], original = null, edits = [], ...facts }) {
  const opened = byZ(slices, (slice) => slice.contours);
  return {
    rejected: "",
    made_from: [],
    ...facts,
    opened,
    original: original ? byZ(original, (slice) => slice.contours) : opened,
    edits: byZ(edits, (slice) => slice),
  };
}

export function contoursAt(structure, z) {
  if (structure.rejected) return [];
  return structure.edits.get(z)?.contours ?? structure.opened.get(z) ?? [];
}

export const clicksAt = (structure, z) => structure.edits.get(z)?.clicks ?? [];

/** Announces "change" after anything that shows on screen. */
export class Draft extends EventTarget {
  #undo = [];
  #redo = [];
  #queue = Promise.resolve();
  /** Counts the changes made on this page. */
  version = 0;

  /** `save(change)` is told of every change, undone and redone ones too. */
  constructor({ structures, ...facts }, save) {
    super();
    this.facts = facts;
    this.save = save;
    this.structures = new Map(structures.map((one) => [one.name, structureFrom(one)]));
  }

  get editable() {
    return this.facts.state === "open";
  }

  get canUndo() {
    return this.editable && this.#undo.length > 0;
  }

  get canRedo() {
    return this.editable && this.#redo.length > 0;
  }

  /** Whether a derived structure, such as a margin, still shows what its inputs were before. */
  isOutdated(structure) {
    const isChanged = (one) => Boolean(one?.rejected || one?.edits.size);
    return (
      !isChanged(structure) &&
      structure.made_from.some((name) => isChanged(this.structures.get(name)))
    );
  }

  update(facts) {
    Object.assign(this.facts, facts);
    this.dispatchEvent(new Event("change"));
  }

  /** Runs `task` once the earlier ones are done: an undo must not overtake the click before it. */
  inTurn(task) {
    const turn = this.#queue.then(task);
    this.#queue = turn.catch(() => {});
    return turn;
  }

  /** Changes that share a `gesture` object, such as the parts of one stroke, are undone together. */
  commit(change, gesture = {}) {
    if (!this.editable) return;
    if (this.#undo.at(-1)?.gesture !== gesture) this.#undo.push({ gesture, changes: [] });
    this.#undo.at(-1).changes.push(this.#apply(change));
    this.#redo = [];
    this.dispatchEvent(new Event("change"));
  }

  /** Both return the change that was made, so that it can be brought into view. */
  undo() {
    return this.canUndo ? this.#replay(this.#undo, this.#redo) : null;
  }

  redo() {
    return this.canRedo ? this.#replay(this.#redo, this.#undo) : null;
  }

  #replay(from, to) {
    const { changes } = from.pop();
    to.push({ changes: changes.reverse().map((change) => this.#apply(change)) });
    this.dispatchEvent(new Event("change"));
    return changes[0];
  }

  /** Returns the change that reverses it. */
  #apply(change) {
    const { name } = change;
    const structure = this.structures.get(name);
    this.version += 1;
    this.save(change);
    if (!structure) {
      this.structures.set(name, structureFrom({ name, color: change.color, added: true }));
      return { name, removed: true };
    }
    if (change.removed) {
      this.structures.delete(name);
      return { name, color: structure.color };
    }
    if ("rejected" in change) {
      const { rejected } = structure;
      structure.rejected = change.rejected;
      return { name, rejected };
    }
    const slices = change.slices.map(({ z }) => structure.edits.get(z) ?? { z, contours: null });
    for (const slice of change.slices) {
      if (slice.contours) structure.edits.set(slice.z, slice);
      else structure.edits.delete(slice.z);
    }
    return { name, slices };
  }
}
