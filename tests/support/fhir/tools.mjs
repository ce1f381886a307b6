// The packages are installed to .tools/node_modules, outside this folder's own search path.
import { createRequire } from 'node:module';

export const require = createRequire(new URL('../../../.tools/', import.meta.url));
export const medplum = require('@medplum/core');
export const { readJson } = require('@medplum/definitions');

export const definitions = ['types', 'resources'].map((name) => readJson(`fhir/r4/profiles-${name}.json`));
definitions.forEach((bundle) => medplum.indexStructureDefinitionBundle(bundle));

// Medplum skips the invariants of a resource inside a bundle, so each is also validated alone.
export const withEntries = (resource) => [resource, ...(resource.entry ?? []).map((entry) => entry.resource)];
