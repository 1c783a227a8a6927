from tests.commands.records.conftest import scene, scene_with

__all__ = ["scene", "scene_with"]
