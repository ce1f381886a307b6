"""An interface engine: the `hl7` library's MLLP server and parser, which share no code with Retinode's."""

import asyncio
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Thread

import hl7
from hl7.mllp import start_hl7_server

from retinode.settings.ehr import Hl7Destination

CODECS = {b"UNICODE UTF-8": "utf-8", b"8859/1": "latin-1", b"ASCII": "ascii"}


def accept(message):
    return [str(message.create_ack())]


@dataclass
class Receiver:
    destination: Hl7Destination | None = None
    blocks: list = field(default_factory=list)
    messages: list = field(default_factory=list)
    # How to answer the next messages, before `accept`: a list of answers, or None to hang up.
    script: list = field(default_factory=list)

    async def serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                self.blocks.append(block := await reader.readblock())
                character_set = block.split(b"\r")[0].split(b"|")[17]
                self.messages.append(message := hl7.parse(block.decode(CODECS[character_set])))
                answers = (self.script.pop(0) if self.script else accept)(message)
                if answers is None:
                    break
                for answer in answers:
                    writer.writeblock(answer.encode())
        writer.close()


@contextmanager
def hl7_receiver(server_tls=None, port=0, **settings):
    receiver, loop = Receiver(), asyncio.new_event_loop()
    start = start_hl7_server(receiver.serve, "127.0.0.1", port, limit=2**24, ssl=server_tls)
    server = loop.run_until_complete(start)
    port = server.sockets[0].getsockname()[1]
    receiver.destination = Hl7Destination(name="engine", kind="hl7", host="127.0.0.1", port=port, **settings)

    async def stop():
        server.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    thread = Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield receiver
    finally:
        asyncio.run_coroutine_threadsafe(stop(), loop).result(30)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
