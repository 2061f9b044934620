// Resizing an image with the arithmetic of Pillow's bilinear filter, which training used. A canvas would give other values.
// Pillow may resize a tall image by columns first, and its values then differ from these by 1 in 255.

const PRECISION = 2 ** 22;
const MAX_PIXELS = 50_000_000;

// Shrinks or stretches each row to `size` values, and swaps rows and columns, so that two calls resize an image.
function resizeRows(values, width, height, size) {
  const scale = width / size;
  const reach = Math.max(scale, 1);
  const resized = new Uint8Array(size * height);
  for (let x = 0; x < size; x++) {
    const centre = (x + 0.5) * scale;
    const first = Math.max(0, Math.trunc(centre - reach + 0.5));
    const length = Math.min(width, Math.trunc(centre + reach + 0.5)) - first;
    const shares = Array.from({ length }, (_, n) => Math.max(0, 1 - Math.abs((first + n - centre + 0.5) / reach)));
    const total = sum(shares);
    const weights = shares.map((share) => Math.round((share / total) * PRECISION));
    for (let y = 0; y < height; y++) {
      let value = PRECISION / 2;
      for (let n = 0; n < length; n++) value += weights[n] * values[y * width + first + n];
      resized[x * height + y] = Math.min(255, Math.floor(value / PRECISION));
    }
  }
  return resized;
}

// Returns a square of values from 0 to 255 for each channel.
async function channelsOf(blob, size, isGrey) {
  const image = await createImageBitmap(blob, { colorSpaceConversion: "none", premultiplyAlpha: "none" }).catch(() => {
    throw new Error("is no readable image");
  });
  const { width, height } = image;
  if (width * height > MAX_PIXELS) throw new Error(`has more than ${MAX_PIXELS.toLocaleString("en")} pixels`);
  const canvas = new OffscreenCanvas(width, height).getContext("2d");
  canvas.drawImage(image, 0, 0);
  const { data } = canvas.getImageData(0, 0, width, height);
  const grey = (at) => (data[at] * 19595 + data[at + 1] * 38470 + data[at + 2] * 7471 + 0x8000) >> 16;
  const readers = isGrey ? [grey] : [0, 1, 2].map((channel) => (at) => data[at + channel]);
  return readers.map((read) => {
    const channel = new Uint8Array(width * height).map((_, pixel) => read(4 * pixel));
    return resizeRows(resizeRows(channel, width, height, size), height, size, size);
  });
}
