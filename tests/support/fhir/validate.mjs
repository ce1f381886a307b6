// Reads a bundle from each line of input, and prints a line with each validator's errors for it.
import { createInterface } from 'node:readline';
import { definitions, medplum, require, withEntries } from './tools.mjs';

const fhir = new (require('fhir').Fhir)();
const fhirpath = require('fhirpath');
const r4 = require('fhirpath/fhir-context/r4');
const elements = new Map(
  definitions.flatMap(({ entry }) => entry.map(({ resource }) => [resource.id, resource.snapshot?.element])),
);
const DATATYPES = ['Quantity', 'Attachment'];

const isError = ({ severity }) => ['error', 'fatal'].includes(severity);

function medplumErrors(resource) {
  try {
    return medplum.validateResource(resource).filter(isError);
  } catch (error) {
    return medplum.normalizeOperationOutcome(error).issue.filter(isError);
  }
}

function broken(type, value, resource) {
  const variables = { resource, rootResource: resource, ucum: 'http://unitsofmeasure.org' };
  const holds = ({ expression }) =>
    !fhirpath.evaluate(value, { base: type, expression }, variables, r4, { traceFn() {} }).includes(false);
  return elements.get(type)[0].constraint.filter((rule) => isError(rule) && !holds(rule)).map(({ key }) => key);
}

function invariantErrors(bundle) {
  const inside = (resource) =>
    DATATYPES.flatMap((type) =>
      fhirpath
        .evaluate(resource, `descendants().ofType(${type})`, {}, r4)
        .flatMap((value) => broken(type, value, resource)),
    );
  const resources = bundle.entry.map(({ resource }) => resource);
  return [
    ...[bundle, ...resources].flatMap((resource) => broken(resource.resourceType, resource, resource)),
    ...resources.flatMap(inside),
  ];
}

for await (const line of createInterface({ input: process.stdin })) {
  const errors = {
    medplum: withEntries(JSON.parse(line)).flatMap(medplumErrors),
    'fhir.js': fhir.validate(JSON.parse(line), { errorOnUnexpected: true }).messages.filter(isError),
    invariants: invariantErrors(JSON.parse(line)),
  };
  console.log(JSON.stringify(errors));
}
