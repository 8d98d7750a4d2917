// Makes up the inputs that the editor leaves out, and reads the outputs.

const PREVIEW = 12;
const CHUNK = 8192;
const signed = () => Math.random() * 2 - 1;
const bits = (count) => Math.floor(Math.random() * 2 ** count);

// Wide integers are usually indices or masks, for which 1 is safe.
const FILLS = {
  float64: [Float64Array, signed],
  float32: [Float32Array, signed],
  float16: [Uint16Array, () => (bits(1) << 15) | 0x3000 | bits(11)],
  bfloat16: [Uint16Array, () => (bits(1) << 15) | 0x3e00 | bits(8)],
  bool: [Uint8Array, () => bits(1)],
  int8: [Uint8Array, () => bits(8)],
  int16: [Uint16Array, () => 1],
  int32: [Uint32Array, () => 1],
  int64: [BigUint64Array, () => 1n],
};

export function madeUp(dtype, shape) {
  const [Elements, next] = FILLS[dtype.replace("uint", "int")];
  const elements = new Elements(shape.reduce((a, b) => a * b, 1)).map(next);
  const bytes = new Uint8Array(elements.buffer);
  const chunks = [];
  for (let at = 0; at < bytes.length; at += CHUNK) {
    chunks.push(String.fromCharCode.apply(null, bytes.subarray(at, at + CHUNK)));
  }
  return { dtype, shape, base64: btoa(chunks.join("")) };
}

export function shapeOf(tensor) {
  if (Array.isArray(tensor)) return [tensor.length, ...shapeOf(tensor[0])];
  return tensor instanceof Object ? (tensor.shape ?? shapeOf(tensor.data)) : [];
}

function fromFloat16(code) {
  const [exponent, fraction] = [(code >> 10) & 31, (code & 1023) / 1024];
  const finite = exponent ? 2 ** (exponent - 15) * (1 + fraction) : 2 ** -14 * fraction;
  return (code >> 15 ? -1 : 1) * (exponent < 31 ? finite : fraction ? NaN : Infinity);
}

const fromBfloat16 = (code) => new Float32Array(Uint32Array.of(code << 16).buffer)[0];

const READERS = {
  F64: ["float64", Float64Array], F32: ["float32", Float32Array], BOOL: ["bool", Uint8Array, Boolean],
  F16: ["float16", Uint16Array, fromFloat16], BF16: ["bfloat16", Uint16Array, fromBfloat16],
  I8: ["int8", Int8Array], I16: ["int16", Int16Array], I32: ["int32", Int32Array], I64: ["int64", BigInt64Array],
  U8: ["uint8", Uint8Array], U16: ["uint16", Uint16Array], U32: ["uint32", Uint32Array],
  U64: ["uint64", BigUint64Array],
};

/** A safetensors reply's stats, and the first values of each output. */
export function readReply(buffer) {
  const start = 8 + new DataView(buffer).getUint32(0, true);
  const { __metadata__: metadata, ...entries } = JSON.parse(new TextDecoder().decode(buffer.slice(8, start)));
  const outputs = Object.entries(entries).map(([name, { dtype: code, shape, data_offsets: [from, to] }]) => {
    const [dtype, Elements, convert = (value) => value] = READERS[code];
    const end = Math.min(to, from + PREVIEW * Elements.BYTES_PER_ELEMENT);
    const values = Array.from(new Elements(buffer.slice(start + from, start + end)), (value) => convert(value));
    return { name, dtype, shape, values, more: end < to };
  });
  return { outputs, stats: JSON.parse(metadata.stats), graphId: metadata.graph_id };
}
