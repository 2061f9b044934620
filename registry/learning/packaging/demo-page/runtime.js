// The files that the page embeds, and ONNX Runtime. Each file is gzip in Base64, so the page needs no server.

async function embedded(name) {
  const text = atob(document.getElementById(`file-${name}`).textContent);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

const library = async (name) => import(URL.createObjectURL(new Blob([await embedded(name)], { type: "text/javascript" })));

let ort;

async function startRuntime() {
  ort = await library("ort.wasm.bundle.min.mjs");
  // Threads need headers that a file on a disk does not have.
  Object.assign(ort.env.wasm, { numThreads: 1, wasmBinary: await embedded("ort-wasm-simd-threaded.wasm") });
}

const loadSession = async (name) => ort.InferenceSession.create(await embedded(name), { logSeverityLevel: 3 });
