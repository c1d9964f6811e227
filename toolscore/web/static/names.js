// Names that may hold any bytes, as a file's does. The gateway sends each byte that is not UTF-8 as a lone surrogate.

const FIRST_SURROGATE = 0xdc00;
const ENCODED_CHARACTER = /%[cd][\da-f]%[89ab][\da-f]|%e[\da-f](%[89ab][\da-f]){2}|%f[0-4](%[89ab][\da-f]){3}|%[\da-f]{2}/gi; // in UTF-8, or else one byte
const hexOf = (surrogate) => (surrogate.charCodeAt(0) - FIRST_SURROGATE).toString(16).toUpperCase();
const surrogateOf = (_, hex) => String.fromCharCode(FIRST_SURROGATE + parseInt(hex, 16));

/** Like `encodeURIComponent`, which refuses a lone surrogate. */
export const encodeName = (name) => String(name).replace(/([\udc80-\udcff])|[^\udc80-\udcff]+/gu, (text, byte) => (byte ? `%${hexOf(byte)}` : encodeURIComponent(text)));

/** Like `decodeURIComponent`, which refuses bytes that are not UTF-8. */
export const decodeName = (encoded) =>
  encoded.replace(ENCODED_CHARACTER, (character) => {
    try {
      return decodeURIComponent(character);
    } catch {
      return character.replace(/%(..)/g, surrogateOf);
    }
  });

/** The name as it is shown, with escapes such as `\xE9` and `\n` for what could not be seen. */
export const readable = (name) => name.replace(/([\udc80-\udcff])|[\0-\x1f]/gu, (text, byte) => (byte ? `\\x${hexOf(byte)}` : JSON.stringify(text).slice(1, -1)));
