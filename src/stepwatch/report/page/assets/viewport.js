// The stretch of time that is in view.
class Viewport {
  constructor(length, onChange) {
    Object.assign(this, { length, onChange, least: Math.min(10, length) });
  }

  get span() {
    return this.until - this.since;
  }

  show(since, until) {
    const span = clamp(until - since, this.least, this.length);
    this.since = clamp(since, 0, this.length - span);
    this.until = this.since + span;
    this.onChange();
  }

  centre(time, span = this.span) {
    this.show(time - span / 2, time + span / 2);
  }

  // With a margin on each side, as a share of the stretch.
  frame(since, until, margin) {
    this.centre((since + until) / 2, Math.max(this.least, (until - since) * (1 + 2 * margin)));
  }

  zoom(factor, about = (this.since + this.until) / 2) {
    factor = Math.max(factor, this.least / this.span);
    this.show(about - (about - this.since) * factor, about + (this.until - about) * factor);
  }

  pan(share) {
    this.show(this.since + share * this.span, this.until + share * this.span);
  }
}
