-- Sends each new Spectralis scan to Retinode once, when its study is stable.
-- A report from Retinode makes the study stable again, so each scan carries a mark: due, or sent.

local NODE = 'retinode'  -- in DicomModalities
local MARK = '1024'      -- a key of user metadata that nothing else uses

local unsent = {}  -- studies that the node did not take

local function holds(text, word)
  return type(text) == 'string' and text:lower():find(word, 1, true) ~= nil
end

local function is_spectralis_scan(tags)
  return holds(tags.Manufacturer, 'heidelberg')
    and holds(tags.ManufacturerModelName, 'spectralis')
    and (tags.Modality == 'OP' or tags.Modality == 'OPT')
end

local function mark_of(instance)
  return ParseJson(RestApiGet('/instances/' .. instance .. '/metadata?expand') or '{}')[MARK]
end

local function set_mark(instance, mark)
  RestApiPut('/instances/' .. instance .. '/metadata/' .. MARK, mark)
end

local function send_due_scans(study)
  local due = {}
  for _, instance in ipairs(ParseJson(RestApiGet('/studies/' .. study .. '/instances') or '[]')) do
    if mark_of(instance.ID) == 'due' then table.insert(due, instance.ID) end
  end
  if #due > 0 and not RestApiPost('/modalities/' .. NODE .. '/store', DumpJson(due, true)) then
    return false
  end
  for _, instance in ipairs(due) do set_mark(instance, 'sent') end
  return true
end

function OnStoredInstance(instance, tags)
  if is_spectralis_scan(tags) and not mark_of(instance) then set_mark(instance, 'due') end
end

function OnStableStudy(study)
  unsent[study] = true
  for each in pairs(unsent) do
    if send_due_scans(each) then
      unsent[each] = nil
    else
      print('Retinode did not take study ' .. each .. '. It is sent again with the next stable study.')
    end
  end
end
