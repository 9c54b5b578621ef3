// The gateway makes `tiles.js` from `../tiles.rs`.

/** The tile that each of the controller's signals lights up. */
export const TILES: Record<string, string | null>;
