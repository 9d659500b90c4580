// What a user has typed for one model. It is kept in this tab, through a change of model, a reload and Back.

export class Draft {
  #item;
  #texts;

  constructor(model) {
    this.#item = `rhoplan-task ${model}`;
    this.#texts = new Map(JSON.parse(sessionStorage.getItem(this.#item)));
  }

  get = (field) => this.#texts.get(field);

  /** With no `text`, the field is forgotten. */
  set(field, text) {
    if (text === undefined) this.#texts.delete(field);
    else this.#texts.set(field, text);
    sessionStorage.setItem(this.#item, JSON.stringify([...this.#texts]));
  }
}
