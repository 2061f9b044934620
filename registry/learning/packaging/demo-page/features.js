// For each type in preprocessing.json, what makes the function from a value to its numbers. NULL is null.

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const zeros = (length) => new Float64Array(length);
const mean = (numbers) => sum(numbers) / numbers.length;

function normalized(numbers) {
  const length = Math.sqrt(sum(numbers.map((number) => number ** 2)));
  return numbers.map((number) => number / (length || 1));
}

// Reduces a matrix, given row by row, to one number for each column.
function byColumn(values, columns, reduce) {
  const length = values.length / columns;
  return zeros(columns).map((_, column) => reduce(Array.from({ length }, (_, row) => values[row * columns + column])));
}

const POOLINGS = {
  cls: (column) => column[0],
  last: (column) => column.at(-1),
  max: (column) => Math.max(...column),
  mean,
  mean_sqrt: (column) => sum(column) / Math.sqrt(column.length),
};

// Cuts a long text's tokens, and keeps the special tokens at its end.
function tokenIds(tokenizer, text, most) {
  const { ids } = tokenizer.encode(text);
  if (ids.length <= most) return ids;
  const own = tokenizer.encode(text, { add_special_tokens: false }).ids;
  const start = ids.findIndex((_, at) => own.every((id, n) => ids[at + n] === id));
  const closing = ids.slice(start + own.length);
  return [...ids.slice(0, most - closing.length), ...closing];
}

const scaled = ({ fill, offset, scale }) => (value) => [((value ?? fill) - offset) / scale];

const FEATURE_TYPES = {
  number: scaled,
  time: scaled,

  category: ({ values, is_ordinal: isOrdinal }) => (value) => (isOrdinal ? [values.indexOf(value)] : values.map((each) => Number(each === value))),

  words: ({ terms, idf, ngrams }) => (value) => {
    const words = (value ?? "").toLowerCase().match(/[\p{L}\p{N}_]{2,}/gu) ?? [];
    const counts = new Map();
    for (let length = 1; length <= ngrams; length++) {
      for (let at = 0; at + length <= words.length; at++) {
        const term = words.slice(at, at + length).join(" ");
        counts.set(term, (counts.get(term) ?? 0) + 1);
      }
    }
    return normalized(terms.map((term, n) => (counts.has(term) ? (1 + Math.log(counts.get(term))) * idf[n] : 0)));
  },

  async encoded_text({ encoder }, position) {
    const { Tokenizer } = await library("tokenizers.min.mjs");
    const tokenizer = new Tokenizer(await new Response(await embedded(`tokenizer_${position}.json`)).json(), {});
    const session = await loadSession(`encoder_${position}.onnx`);
    return async (value) => {
      if (value === null) return zeros(encoder.dimensions);
      const ids = tokenIds(tokenizer, encoder.lowercases ? value.toLowerCase() : value, encoder.max_tokens);
      const inputs = { input_ids: (id) => id, attention_mask: () => 1, token_type_ids: () => 0, position_ids: (_, at) => at };
      const tensor = (name) => new ort.Tensor("int64", BigInt64Array.from(ids.map(inputs[name]), BigInt), [1, ids.length]);
      const outputs = await session.run(Object.fromEntries(session.inputNames.map((name) => [name, tensor(name)])));
      // An export that includes the pooling gives one row, which every pooling leaves as it is.
      const pooled = byColumn(outputs[session.outputNames[0]].data, encoder.dimensions, POOLINGS[encoder.pooling]);
      return encoder.normalizes ? normalized(pooled) : pooled;
    };
  },

  pixels: ({ size, is_grey: isGrey }) => async (value) => {
    const depth = isGrey ? 1 : 3;
    const channels = value && (await channelsOf(value, size, isGrey));
    return zeros(size ** 2 * depth).map((_, n) => (channels ? channels[n % depth][Math.floor(n / depth)] / 255 : 0));
  },

  async encoded_image({ encoder, dimensions }, position) {
    const session = await loadSession(`encoder_${position}.onnx`);
    return async (value) => {
      if (value === null) return zeros(dimensions);
      const channels = await channelsOf(value, encoder.size, false);
      const values = channels.flatMap((channel, n) => Array.from(channel, (each) => (each / 255 - encoder.mean[n]) / encoder.std[n]));
      const image = new ort.Tensor("float32", values, [1, 3, encoder.size, encoder.size]);
      const { data, dims } = (await session.run({ [session.inputNames[0]]: image }))[encoder.output ?? session.outputNames[0]];
      // A convolutional network gives a map for each channel, and a transformer a vector for each patch.
      const area = data.length / dimensions;
      return dims.length === 4 ? zeros(dimensions).map((_, n) => mean(data.subarray(n * area, (n + 1) * area))) : byColumn(data, dimensions, mean);
    };
  },

  vector: ({ dimensions }) => (value) => {
    if (value !== null && value.length !== dimensions) throw new Error(`has ${value.length} numbers instead of ${dimensions}`);
    return value ?? zeros(dimensions);
  },
};
