"""What WhatsApp itself writes in a message: stand-ins for media, and marks of edits and deletions."""

import re

from sibe_jax.corpus.formats.whatsapp_dates import MARKS, WITHOUT_MARKS

_OWN_WORDS = "\u200e"  # iOS puts this mark before its own words, in every language.
# Android puts most of its own in angle brackets. One word in Latin letters is more likely a person's.
_BRACKETED = r"<(?![A-Za-z/]+>)[^\W\d_][^<>\n=]{1,100}>"
_EDITED = re.compile(rf"(?<=\s)[{MARKS}]*{_BRACKETED}[{MARKS}]*$")
_EXTENSIONS = "jpe?g|png|webp|gif|mp[34]|m4a|opus|ogg|aac|3gp|mov|pdf|docx?|xlsx?|pptx?|vcf|zip|csv|txt"
_FILE = rf".{{1,200}}\.(?i:{_EXTENSIONS})"
_NOTE = r" ?[(（][^()\d]{4,40}[)）]"  # "(file attached)", in the phone's language.
_NAMED_FILE = re.compile(_FILE + _NOTE)
_ATTACHMENT = re.compile(
    rf"{_BRACKETED}|(?:(?=\S+ ?[(（]){_FILE}|.{{1,200}}\.vcf|[A-Z]{{3}}-\d{{8}}-WA\d+\.?\w*){_NOTE}"
    rf"|{_FILE} \(file attached\)"
    r"|[^:]{2,30}: ?https://maps\.google\.com/\?q=[\d.,-]+"
)
_DOCUMENT_NAME = re.compile(rf"{_FILE}(?: •.*)?")
_POLL = re.compile(r"[^\s:]{2,20} ?:\n(?P<question>.+)(?:\n[^\s:]{2,20} ?: .+ \(.{0,20}\d.{0,20}\)){2,}")
# Nothing sets these apart on Android, so they are known only in the languages listed.
_UNMARKED = """
null|this message was deleted|you deleted this message|message deleted|missed voice call|missed video call
missed group voice call|missed group video call|live location shared|waiting for this message
image omitted|video omitted|audio omitted|sticker omitted|gif omitted|document omitted|contact card omitted
diese nachricht wurde gelöscht|du hast diese nachricht gelöscht|verpasster sprachanruf|verpasster videoanruf
live-standort wird geteilt|se eliminó este mensaje|eliminaste este mensaje|este mensaje fue eliminado
llamada de voz perdida|llamada perdida|videollamada perdida|mensagem apagada|esta mensagem foi apagada
você apagou esta mensagem|chamada de voz perdida|chamada de vídeo perdida|ce message a été supprimé
vous avez supprimé ce message|appel vocal manqué|appel vidéo manqué|questo messaggio è stato eliminato
hai eliminato questo messaggio|chiamata vocale persa|videochiamata persa|dit bericht is verwijderd
u hebt dit bericht verwijderd|je hebt dit bericht verwijderd|ta wiadomość została usunięta
данное сообщение удалено|это сообщение удалено|вы удалили данное сообщение|вы удалили это сообщение
пропущенный аудиозвонок|пропущенный видеозвонок|це повідомлення видалено|bu mesaj silindi|bu mesajı sildiniz
pesan ini telah dihapus|pesan ini dihapus|anda menghapus pesan ini|mesej ini telah dipadam
تم حذف هذه الرسالة|لقد حذفت هذه الرسالة|این پیام حذف شد|הודעה זו נמחקה
यह मैसेज डिलीट कर दिया गया है|यह संदेश हटा दिया गया था|此消息已删除|此消息已被删除|你删除了此消息|此訊息已刪除
このメッセージは削除されました|이 메시지는 삭제되었습니다|waiting for this message. this may take a while
det här meddelandet har raderats|detta meddelande har raderats|denne besked blev slettet
denne meldingen ble slettet|tämä viesti poistettiin|tato zpráva byla odstraněna|acest mesaj a fost șters
ezt az üzenetet törölték|ova poruka je izbrisana|това съобщение беше изтрито|αυτό το μήνυμα διαγράφηκε
tin nhắn này đã bị xóa|ข้อความนี้ถูกลบแล้ว|ujumbe huu ulifutwa|یہ پیغام حذف کر دیا گیا
"""
_STAND_INS = set(re.split(r"[|\n]", _UNMARKED.casefold()))


def written_text(body: str, is_ios: bool, is_attachment: bool) -> str:
    """What a person wrote of a message's `body`, which is blank if nothing.

    iOS starts the line of an attachment with a mark of direction, which `is_attachment` reports.
    """
    body = body.strip()
    if poll := _POLL.fullmatch(body.translate(WITHOUT_MARKS)):
        return poll["question"]
    if is_ios and body.lstrip("\u200f").startswith(_OWN_WORDS):
        return ""
    if is_ios and is_attachment and _OWN_WORDS in body:
        caption = body.partition(_OWN_WORDS)[0].strip()
        return "" if _DOCUMENT_NAME.fullmatch(caption) else caption
    first, _, caption = body.partition("\n")
    plain = first.translate(WITHOUT_MARKS).strip()
    # People write "read report.pdf (the new one)" too, so a name with spaces needs a further sign.
    is_document = (caption or body.startswith(tuple(MARKS))) and _NAMED_FILE.fullmatch(plain)
    if is_document or _ATTACHMENT.fullmatch(plain):
        body = "" if _DOCUMENT_NAME.fullmatch(caption) else caption
    if edited := _EDITED.search(body, max(len(body) - 120, 0)):
        body = body[: edited.start()].rstrip()
    is_stand_in = len(body) < 60 and body.translate(WITHOUT_MARKS).casefold().rstrip(".。।") in _STAND_INS
    return "" if is_stand_in and any(map(str.isalpha, body)) else body
