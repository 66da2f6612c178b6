// The text that describes a protected photo.

const IMAGE_EXTENSIONS = /(\.(jpe?g|jpe|jfif|a?png|webp|avif|gif|tiff?|bmp|hei[cf]|hif))+$/i;
const LOSSY_CODECS = { "image/jpeg": "JPEG", "image/webp": "WebP", "image/avif": "AVIF" };

export const formatBytes = (count) => (count < 1e6 ? `${Math.ceil(count / 1e3)} kB` : `${(count / 1e6).toFixed(1)} MB`);

const formatSize = ({ width, height }) => `${width} × ${height}`;

export function getDownloadName({ name, report }, defaultLevels) {
  const suffix = report && report.levels !== defaultLevels ? `-protected-epsilon-${report.levels}` : "-protected";
  return name.replace(IMAGE_EXTENSIONS, `${suffix}$1`);
}

/** Returns [label, value] pairs. `outputSize` is undefined if the browser cannot decode the output. */
export function listReportRows({ file, output: { blob, report } }, { outputSize }) {
  const rows = {
    File: `${formatBytes(blob.size)}, from ${formatBytes(file.size)}`,
    Size: outputSize && formatSize(outputSize),
    ...(report && {
      Epsilon: `${report.levels} levels`,
      "Change as saved": `up to ${report.largest_change} levels`,
      PSNR: report.psnr === null ? "no change" : `${report.psnr.toFixed(1)} dB`,
      Faces: report.face_count?.toString(),
      "Identity similarity": report.identity_similarity?.toFixed(2),
      Preset: `${report.preset}, on ${report.device}`,
      Covers: report.extractors.join(", ") || "no model",
      Time: `${report.seconds.toFixed(2)} s`,
      Fingerprint: report.fingerprint,
    }),
  };
  return Object.entries(rows).filter(([, value]) => value);
}

export function listNotes({ blob, report }, { originalSize, outputSize }, maxSide) {
  if (!report) return ["This photo was already protected, so it is returned as it came."];
  const notes = [...report.notes];
  if (outputSize && Math.max(outputSize.width, outputSize.height) === maxSide && originalSize?.width !== outputSize.width) {
    const source = originalSize ? `, so it was reduced from ${formatSize(originalSize)}` : "";
    notes.push(`This service limits a photo's longest side to ${maxSide} pixels${source}.`);
  }
  if (report.largest_change > report.levels && LOSSY_CODECS[blob.type]) {
    notes.push(
      `The protection changes a color by at most ${report.levels} levels. ${LOSSY_CODECS[blob.type]} compression ` +
        `adds the rest of the ${report.largest_change}, as it would to an unprotected photo. PNG adds none.`,
    );
  }
  if (typeof report.identity_similarity === "number") {
    notes.push(
      "Identity similarity is how alike the covered face model finds a face before and after, for the most alike face: " +
        "1 is identical, and 0 is a stranger. Other face models are affected less.",
    );
  }
  return notes;
}
