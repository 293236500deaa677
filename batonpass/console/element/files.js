// Getting a chosen file ready to send.

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const PHOTO_BYTES = 1_000_000;
const PHOTO_PIXELS = 2000;

class Refusal extends Error {
  constructor(message, { status, code } = {}) {
    super(message);
    Object.assign(this, { status, code });
  }
}

// A phone's photo is larger than a message may be, and than a model can use.
async function shrunk(file) {
  const isFine = file.size <= PHOTO_BYTES && PICTURES.includes(file.type);
  const picture = file.type.startsWith("image/") && !isFine && (await createImageBitmap(file).catch(() => null));
  if (!picture) return file;
  const scale = Math.min(1, PHOTO_PIXELS / Math.max(picture.width, picture.height));
  const canvas = make("canvas", { width: Math.ceil(picture.width * scale), height: Math.ceil(picture.height * scale) });
  const drawing = canvas.getContext("2d");
  drawing.fillStyle = "white";
  drawing.fillRect(0, 0, canvas.width, canvas.height);
  drawing.drawImage(picture, 0, 0, canvas.width, canvas.height);
  const small = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.85));
  return small ? new File([small], `${file.name.replace(/\.\w+$/, "")}.jpg`, { type: small.type }) : file;
}

function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split("base64,")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

// `others` are the files that the message has already.
async function prepared(chosen, others, limits, say) {
  if (others.length >= limits.max_files) throw new Refusal(say("tooMany", { count: limits.max_files }));
  const file = await shrunk(chosen);
  const isKnown = PICTURES.includes(file.type) || limits.file_types.some((end) => file.name.toLowerCase().endsWith(end));
  if (!isKnown) throw new Refusal(say("wrongKind", { name: chosen.name }));
  if (others.reduce((bytes, other) => bytes + other.size, file.size) > limits.max_bytes) {
    throw new Refusal(say("tooLarge", { name: chosen.name, size: limits.max_bytes / 1e6 }));
  }
  return { name: file.name.slice(-255), media_type: file.type, size: file.size, base64: await base64Of(file) };
}
