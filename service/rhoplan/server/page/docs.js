// Starts the API's viewer, with the key that this tab has been given, if any.

import { baseUrl, storedKey } from "./api.js";

const spec = await (await fetch("openapi.json")).json();
const viewer = SwaggerUIBundle({
  spec: { ...spec, servers: [{ url: baseUrl }] }, // So that its requests keep a proxy's path prefix.
  dom_id: "#viewer",
  validatorUrl: null,
});
if (storedKey()) viewer.preauthorizeApiKey("key", storedKey());
