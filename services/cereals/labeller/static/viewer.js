// The close-up and the whole picture. The point is always at the close-up's centre.

const CLOSE_UP = 0.28; // of the picture's shorter side
const CLOSE_UP_PIXELS = [48, 128]; // with more, the ring would cover small things
const FEWEST_PIXELS = 12;
const THUMBNAIL = 96;
const METER = 16; // pixels across the sample from which brightness is read
const METERED = 0.4; // of the close-up's width
const READABLE = 100; // of 255, for the brightest quarter of a picture
const MOST_GAIN = 7;

export class Viewer {
  constructor(close, whole) {
    Object.assign(this, { close, whole, zoom: 1, brighten: true, shown: null });
    this.meter = scratch(METER);
    new ResizeObserver(() => this.draw()).observe(close);
    close.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY / 400));
    });
    let spread = 0;
    for (const type of ["touchstart", "touchmove"]) {
      close.addEventListener(type, ({ touches: [a, b] }) => {
        if (!b) return;
        const now = Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
        if (type === "touchmove" && spread) this.zoomBy(now / spread);
        spread = now;
      });
    }
  }

  /** Show the pixel at (x, y) of a decoded picture. */
  show(picture, x, y) {
    this.shown = { picture, x: x + 0.5, y: y + 0.5 };
    this.draw();
  }

  /** Zoom in by a factor, within the picture's limits. The zoom lasts for later questions. */
  zoomBy(factor) {
    if (!this.shown) return;
    this.zoom = usualSpan(this.shown.picture) / this.span(this.zoom * factor);
    this.draw();
  }

  /** How many of the picture's pixels fit across the close-up's shorter side. */
  span(zoom = this.zoom) {
    const { picture } = this.shown;
    const most = Math.max(picture.width, picture.height, FEWEST_PIXELS);
    return Math.min(Math.max(usualSpan(picture) / zoom, FEWEST_PIXELS), most);
  }

  draw() {
    if (!this.shown?.picture.width || !this.close.clientWidth) return;
    const { picture, x, y } = this.shown;
    const [close, whole] = [this.close, this.whole].map(cleared);
    const scale = Math.min(this.close.width, this.close.height) / this.span();
    drawAround(close, this.shown, scale);
    this.close.style.filter = this.closeUpFilter();
    this.close.classList.toggle("brightened", this.close.style.filter !== "none");

    const fit = Math.min(this.whole.width / picture.width, this.whole.height / picture.height);
    const left = (this.whole.width - fit * picture.width) / 2;
    const top = (this.whole.height - fit * picture.height) / 2;
    whole.imageSmoothingQuality = fit < 0.5 ? "medium" : "low";
    whole.drawImage(picture, left, top, fit * picture.width, fit * picture.height);
    this.whole.style.filter = this.filter((meter) => meter.drawImage(picture, 0, 0, METER, METER));
    mark(whole, left + fit * x, top + fit * y, 8 * devicePixelRatio, devicePixelRatio, "#ffd23f");
  }

  /** The close-up is metered at its middle, so that a bright sky above does not keep it dark. */
  closeUpFilter() {
    return this.filter((meter) => drawAround(meter, this.shown, METER / (METERED * this.span(1))));
  }

  /** The CSS filter that lifts what `draw` draws, if it is dark, to where it can be read. */
  filter(draw) {
    if (!this.brighten) return "none";
    this.meter.clearRect(0, 0, METER, METER);
    draw(this.meter);
    const { data } = this.meter.getImageData(0, 0, METER, METER);
    const levels = [];
    for (let at = 0; at < data.length; at += 4) if (data[at + 3]) levels.push(Math.max(...data.subarray(at, at + 3)));
    const gain = Math.min(READABLE / levels.sort((a, b) => a - b)[Math.floor(0.75 * levels.length)], MOST_GAIN);
    return gain > 1.2 ? `brightness(${gain.toFixed(2)})` : "none";
  }

  /** A small marked close-up of what is shown, as a data URL. */
  thumbnail() {
    const context = scratch(THUMBNAIL);
    context.fillStyle = "#8a8578";
    context.fillRect(0, 0, THUMBNAIL, THUMBNAIL);
    context.filter = this.closeUpFilter();
    drawAround(context, this.shown, THUMBNAIL / this.span(1));
    context.filter = "none";
    mark(context, THUMBNAIL / 2, THUMBNAIL / 2, 7, 0.8, "#fff");
    return context.canvas.toDataURL("image/jpeg", 0.8);
  }
}

function usualSpan(picture) {
  const [least, most] = CLOSE_UP_PIXELS;
  return Math.min(Math.max(CLOSE_UP * Math.min(picture.width, picture.height), least), most);
}

function scratch(side) {
  return Object.assign(document.createElement("canvas"), { width: side, height: side }).getContext("2d", { willReadFrequently: true });
}

/** The context of a canvas, emptied and given a pixel for each of the screen's. */
function cleared(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  return canvas.getContext("2d");
}

function drawAround(context, { picture, x, y }, scale) {
  const { width, height } = context.canvas;
  context.drawImage(picture, width / 2 - scale * x, height / 2 - scale * y, scale * picture.width, scale * picture.height);
}

/** Draw a ring with four arms around a point, outlined in black so that it shows on any picture. */
function mark(context, x, y, radius, weight, colour) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  for (const [across, down] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    context.moveTo(x + across * radius, y + down * radius);
    context.lineTo(x + across * radius * 3, y + down * radius * 3);
  }
  for (const [strokeStyle, lineWidth] of [["#000b", 5 * weight], [colour, 2.25 * weight]]) {
    Object.assign(context, { strokeStyle, lineWidth, lineCap: "round" }).stroke();
  }
}
