// Medplum's FHIR router over HTTP on loopback, in memory. Prints its port once it listens.
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { medplum, readJson, require, withEntries } from './tools.mjs';

const { FhirRouter, MemoryRepository } = require('@medplum/fhir-router');
medplum.indexSearchParameterBundle(readJson('fhir/r4/search-parameters.json'));

const [port, token] = process.argv.slice(2);
const router = new FhirRouter();
const repository = new MemoryRepository();

async function route(request) {
  const content = await text(request);
  if (token && request.headers.authorization !== `Bearer ${token}`) return [medplum.unauthorized];
  let url = request.url.slice(1);
  let body;
  if (request.method === 'DELETE' && url === '') {
    repository.clear();
    return [medplum.allOk];
  }
  if (url.endsWith('/_search')) {
    url += `?${content}`;
  } else if (content) {
    body = JSON.parse(content);
    withEntries(body).forEach((resource) => medplum.validateResource(resource)); // the router alone stores invalid resources
  }
  const { method, headers } = request;
  const config = { transactions: true };
  return router.handleRequest({ method, url, pathname: '', params: {}, query: {}, body, headers, config }, repository);
}

const server = createServer(async (request, response) => {
  const [outcome, resource] = await route(request).catch((error) => [medplum.normalizeOperationOutcome(error)]);
  response.writeHead(medplum.getStatus(outcome), { 'Content-Type': 'application/fhir+json' });
  response.end(JSON.stringify(resource ?? outcome));
});
server.listen(Number(port), '127.0.0.1', () => console.log(server.address().port));
